"""A blocking intent against a bare produce and acknowledgement of the same bytes, and the cost of each mode.

    python -m tests.benchmarks.intent [--events 2000] [--rounds 5]

The two sides take turns, each with nothing else in flight. Their figures are medians of the rounds.
"""

import asyncio
import statistics
import time
from functools import partial

from confluent_kafka import Producer
from msgspec.structs import replace

from sealtrail.kafka_client.config import producer_config
from sealtrail.recorder import Recorder
from tests.benchmarks.record import with_pseudonyms
from tests.benchmarks.side_by_side import cost_of, run, tool_calls
from tests.benchmarks.workload import deployments

ARGUMENTS = {"query": "how long does an object lock last " * 4, "url": "https://example.com/a", "limit": 10}


def percentiles(times):
    return statistics.median(times), statistics.quantiles(times, n=100)[98]


def begin(recorder, row):
    ids = {name: row[name] for name in ("session_id", "tool_call_id")}
    recorder.call(row["tool_name"], row["arguments"], **ids).begin()


def produce(producer, message):
    reports = []
    producer.produce(
        message.topic(), message.value(), message.key(), on_delivery=lambda *r: reports.append(r)
    )
    while not reports:
        producer.poll(0.1)
    assert reports[0][0] is None


def blocking_round(recorder, producer, rows, messages):
    """Each side's median, 99th percentile and mean CPU time, in µs."""
    bare, recorded = [], []
    for row, message in zip(rows, messages, strict=True):
        bare.append(cost_of(partial(produce, producer, message), 1))
        recorded.append(cost_of(partial(begin, recorder, row), 1))
    sides = (zip(*costs, strict=True) for costs in (bare, recorded))
    return [(*percentiles(wall), statistics.mean(cpu)) for cpu, wall in sides]


def compare_blocking(deployment, settings, rows, rounds):
    producer = Producer({**producer_config(settings.kafka), "linger.ms": 0, "socket.nagle.disable": True})
    with Recorder("agent-1", config=settings) as recorder:
        for row in rows:
            begin(recorder, row)
        messages = deployment.consume()
        produce(producer, messages[0])
        results = [blocking_round(recorder, producer, rows, messages) for _ in range(rounds)]
    for at, name in enumerate(("median", "99th percentile", "CPU time")):
        bare, recorded = (statistics.median(result[side][at] for result in results) for side in (0, 1))
        ratio = statistics.median(result[1][at] / result[0][at] for result in results)
        print(f"intent, {name}: bare {bare:,.0f} µs, recorder {recorded:,.0f} µs, {ratio:.2f}x")


def measure_mode(settings, mode, calls):
    with Recorder("agent-1", config=settings, mode=mode) as recorder:
        tool = recorder.tool(lambda query, url, limit: "a page", name="web_search")
        tool(**ARGUMENTS)
        recorder.flush()
        cpu, seconds = time.process_time(), []
        for _ in range(calls):
            start = time.perf_counter()
            tool(**ARGUMENTS)
            seconds.append(time.perf_counter() - start)
        recorder.flush()
        cpu = (time.process_time() - cpu) / calls * 1e6
    median = statistics.median(seconds) * 1e6
    print(f"{mode}, calls back to back: caller's median {median:,.0f} µs, CPU {cpu:,.0f} µs")


async def measure_stall(settings):
    async with Recorder("agent-1", config=settings) as recorder:
        text = "a line of plain text: see the notes. " * 140_000
        call = asyncio.create_task(recorder.call("upload", {"text": text}).abegin())
        longest = 0
        while not call.done():
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - start)
        call.result().finish()
    print(f"longest pause of an event loop during a 5 MB intent: {longest * 1000:,.0f} ms")


def main(events=2000, rounds=5):
    with deployments() as deploy:
        deployment = deploy(1)
        folder = deployment.folder
        settings = with_pseudonyms(deployment.settings)
        compare_blocking(deployment, settings, tool_calls(events), rounds)
        settings = replace(settings, recorder=replace(settings.recorder, spool_dir=folder / "spool"))
        for mode in ("block", "spool", "observe"):
            measure_mode(settings, mode, events)
        asyncio.run(measure_stall(settings))


if __name__ == "__main__":
    run(main, __doc__, 2000)
