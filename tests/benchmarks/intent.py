"""A blocking intent against a bare produce and acknowledgement of the same bytes, and the cost of each mode.

    python -m tests.benchmarks.intent [--calls 2000] [--rounds 5] [--stack DIR]

The two sides take turns, each with nothing else in flight. Their figures are medians of the rounds.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka import Producer
from msgspec.structs import replace

from sealtrail.recorder import Recorder
from sealtrail.settings.kafka import producer_config
from sealtrail.stack.local import LocalStack
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

ARGUMENTS = {"query": "how long does an object lock last " * 4, "url": "https://example.com/a", "limit": 10}


def percentiles(seconds):
    return statistics.median(seconds) * 1e6, statistics.quantiles(seconds, n=100)[98] * 1e6


def blocking_round(recorder, producer, message, calls):
    bare, recorded = [], []
    for _ in range(calls):
        reports = []
        start = time.perf_counter()
        producer.produce(
            message.topic(), message.value(), message.key(), on_delivery=lambda *r, to=reports: to.append(r)
        )
        while not reports:
            producer.poll(0.1)
        middle = time.perf_counter()
        recorder.call("web_search", ARGUMENTS).begin()
        recorded.append(time.perf_counter() - middle)
        bare.append(middle - start)
    return *percentiles(bare), *percentiles(recorded)


def compare_blocking(deployment, calls, rounds):
    settings = deployment.settings
    producer = Producer({**producer_config(settings.kafka), "linger.ms": 0, "socket.nagle.disable": True})
    with Recorder("agent-1", config=settings) as recorder:
        recorder.call("web_search", ARGUMENTS).begin()
        (message,) = deployment.consume()
        blocking_round(recorder, producer, message, 200)
        results = [blocking_round(recorder, producer, message, calls) for _ in range(rounds)]
    for at, name in enumerate(("median", "99th percentile")):
        bare, recorded = (statistics.median(result[at + side] for result in results) for side in (0, 2))
        ratio = statistics.median(result[at + 2] / result[at] for result in results)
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
    print(f"{mode}, calls back to back: caller's median {percentiles(seconds)[0]:,.0f} µs, CPU {cpu:,.0f} µs")


def measure_not_waiting(settings, events):
    with Recorder("agent-1", config=settings) as recorder:
        recorder.call("connect").begin()
        cpu = time.process_time()
        for _ in range(events):
            recorder.call("web_search", ARGUMENTS).finish()
        recorder.flush()
        print(f"an event that nobody waits for: CPU {(time.process_time() - cpu) / events * 1e6:,.0f} µs")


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stack", type=Path, default=os.environ.get("SEALTRAIL_TEST_STACK"))
    options = parser.parse_args()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if options.stack:
            stack = LocalStack(options.stack)
        else:
            stack = cleanup.enter_context(temporary_stack(folder / "stack"))
            stack.up()
        deployment = cleanup.enter_context(closing(Deployment(stack, folder / "deployment", 1)))
        compare_blocking(deployment, options.calls, options.rounds)
        settings = deployment.settings
        settings = replace(settings, recorder=replace(settings.recorder, spool_dir=folder / "spool"))
        for mode in ("block", "spool", "observe"):
            measure_mode(settings, mode, options.calls)
        measure_not_waiting(settings, min(options.calls * 10, 40_000))
        asyncio.run(measure_stall(settings))


if __name__ == "__main__":
    main()
