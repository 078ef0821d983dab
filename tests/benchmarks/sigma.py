"""100 Sigma rules in one detector: CPU time for each event, peak memory, and the delay of alerts.

    python -m tests.benchmarks.sigma [--sessions 100000] [--calls-each 2] [--alerts 200] [--stack DIR]

The rules are the 15 shipped ones, 75 more on single events and 10 more correlations. The events are the
shared calls, spread over that many sessions, which all stay in the windows. CPU time is the whole process's,
less that of a run over 1,000 events. A delay runs from the broker's stamp on the event to the moment at which
a read_committed consumer has the alert.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from sealtrail.events.codec import encode
from sealtrail.kafka_client.config import consumer_config, producer_config
from sealtrail.service.rules import check_rules, copy_shipped
from sealtrail.stack.local import EVENT_PARTITIONS, LocalStack
from tests.benchmarks.alert_delay import TICK_SECONDS, peak_mib
from tests.benchmarks.workload import events
from tests.detect.events import call, named
from tests.detect.sigma.stream import correlation, detection, text_of
from tests.support import wait_until
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

START_EVENTS = 1000
FIELDS = ("command", "path", "url", "query", "body", "recipient", "file_path", "user_id", "content", "city")
TOOLS = ("send_*", "search_*", "read_*", "update_*", "get_user_*", "*_reservation*", "get_order_*", "check_*")
CALLS = {"logsource": {"product": "sealtrail", "category": "call"}}
CANARY, PAIR = "Canary", "Pair"


def write_rules(folder):
    copy_shipped(folder)
    documents = [detection({"tool_name": "canary"}, title=CANARY)]
    for n in range(74):
        field, words = f"arguments.{FIELDS[n % len(FIELDS)]}", [f"w{n}x{k}q" for k in range(8)]
        selection = [
            {f"{field}|contains": words},
            {"tool_name": TOOLS[n % len(TOOLS)], f"{field}|endswith": words},
            {f"{field}|re": rf"\b(tool{n}|prog{n})\s+-\w+.*\d{{3}}"},
            {"result_summary|contains": words, "execution_status": "success"},
            {"tool_name": words, "arguments.amount|gt": 1000 + n},
            {"arguments|contains|all": words[:2]},
        ][n % 6]
        documents.append(detection(selection, title=f"Rule {n}"))
    documents.append(detection({"tool_name": "pair"}, name="pair", **CALLS))
    documents.append(correlation("event_count", ["pair"], title=PAIR, condition={"gte": 2}))
    documents += [
        detection({"tool_name": tool}, title=f"Tools {n}", name=f"t{n}", **CALLS)
        for n, tool in enumerate(TOOLS)
    ]
    for n in range(9):
        one, other = f"t{n % len(TOOLS)}", f"t{(n + 3) % len(TOOLS)}"
        kind, rules, more = [
            ("event_count", [one], {"condition": {"gte": 50}}),
            ("value_count", [one], {"condition": {"field": "arguments", "gte": 50}}),
            ("temporal_ordered", [one, other, "pair"], {}),
        ][n % 3]
        documents.append(correlation(kind, rules, timespan="1h", title=f"Correlation {n}", **more))
    (folder / "more.yml").write_text(text_of(*documents))
    assert sum(status.state == "alerts" for status in check_rules(folder)) == 100


def calls_in_sessions(count, sessions):
    for number, event in enumerate(events(count)):
        yield event["agent_id"], encode({**event, "session_id": f"session-{number % sessions:08}"})


def run_once(deployment, rules, records):
    producer = Producer({**producer_config(deployment.settings.kafka), "queue.buffering.max.messages": 0})
    for agent, value in records:
        producer.produce(deployment.topics.events, value, agent)
    producer.flush()
    detector = deployment.start("detect", "--once", "--rule", "sigma", "--rules", rules)
    _, status, usage = os.wait4(detector.pid, 0)
    detector.returncode = os.waitstatus_to_exitcode(status)
    if detector.returncode:
        sys.exit(detector.log())
    return usage.ru_utime + usage.ru_stime, peak_mib(usage)


def measure_cost(deploy, rules, options):
    count = options.sessions * options.calls_each
    start_cpu, _ = run_once(deploy(), rules, calls_in_sessions(START_EVENTS, options.sessions))
    cpu, peak = run_once(deploy(), rules, calls_in_sessions(START_EVENTS + count, options.sessions))
    print(f"CPU time: {(cpu - start_cpu) / count * 1e6:.1f} µs an event, over {count:,} events")
    print(f"peak memory: {peak:.0f} MiB with {options.sessions:,} open sessions")


def listen(deployment, arrivals, stop):
    kafka, topics = deployment.settings.kafka, deployment.topics
    config = consumer_config(kafka, group=topics.group("bench"), committed_only=True)
    with closing(Consumer({**config, "fetch.wait.max.ms": 10})) as consumer:
        consumer.assign([TopicPartition(topics.sigma_alerts, 0, OFFSET_BEGINNING)])
        while not stop.is_set():
            if (message := consumer.poll(0.1)) is not None and not message.error():
                finding = json.loads(message.value())
                for session in named(finding, "session"):
                    arrivals.setdefault((finding["finding_info"]["title"], session), time.time())


def measure_delays(deployment, rules, options, cleanup):
    deployment.policy_file.write_text('[roles.a]\nagents = ["a"]\ntools = []\n[episodes]\nmax_open = 10000\n')
    deployment.start("detect", "--rule", "sigma", "--rules", rules)
    stamps, arrivals, stop = {}, {}, threading.Event()
    (listener := threading.Thread(target=listen, args=(deployment, arrivals, stop))).start()
    cleanup.callback(listener.join)
    cleanup.callback(stop.set)
    producer, topic = Producer(producer_config(deployment.settings.kafka)), deployment.topics.events

    def offend(session):
        """The pair's two calls are two agents', and so mostly in two partitions."""
        for title, tool, agent in ((CANARY, "canary", "a"), (PAIR, "pair", "a"), (PAIR, "pair", "b")):

            def note(_, message, key=(title, session)):
                stamps[key] = max(stamps.get(key, 0), message.timestamp()[1] / 1000)

            name = f"{agent}-{session}"
            producer.produce(topic, call(name, tool, session_id=session), name, on_delivery=note)
        producer.flush()

    offend("warm-up")
    wait_until(lambda: stamps.keys() <= arrivals.keys(), 180)
    stamps.clear()
    per_tick = round(options.rate * TICK_SECONDS)
    ordinary = cycle(list(calls_in_sessions(per_tick * options.alerts, options.sessions)))
    started = time.monotonic()
    for tick in range(options.alerts):
        for _, (agent, value) in zip(range(per_tick), ordinary, strict=False):
            producer.produce(topic, value, agent)
        offend(f"offending-{tick}")
        time.sleep(max(0, started + (tick + 1) * TICK_SECONDS - time.monotonic()))
    wait_until(lambda: stamps.keys() <= arrivals.keys(), 180)
    for title, what in ((CANARY, "one event"), (PAIR, "a correlation across partitions")):
        delays = [arrivals[key] - at for key, at in stamps.items() if key[0] == title]
        p99 = statistics.quantiles(delays, n=100, method="inclusive")[98]
        print(
            f"{what}: {len(delays)} alerts beside {options.rate:,} calls/s: median "
            f"{statistics.median(delays):.2f} s, p99 {p99:.2f} s, most {max(delays):.2f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--calls-each", type=int, default=2)
    parser.add_argument("--alerts", type=int, default=200, help="alerts of each kind to time, 20 a second")
    parser.add_argument("--rate", type=int, default=1000, help="ordinary calls a second beside them")
    parser.add_argument("--stack", type=Path, help="a running stack's folder; by default one is started")
    options = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if options.stack:
            stack = LocalStack(options.stack)
        else:
            (stack := cleanup.enter_context(temporary_stack(folder / "stack"))).up()

        def deploy():
            own = Path(tempfile.mkdtemp(dir=folder))
            return cleanup.enter_context(closing(Deployment(stack, own, EVENT_PARTITIONS)))

        write_rules(rules := folder / "rules")
        if options.calls_each:
            measure_cost(deploy, rules, options)
        if options.alerts:
            measure_delays(deploy(), rules, options, cleanup)


if __name__ == "__main__":
    main()
