"""How long alerts take to reach their topics, and a detector's peak memory with a large fleet.

    python -m tests.benchmarks.alert_delay [--alerts 500] [--rate 1000] [--agents 100000] [--stack DIR]

One `sealtrail detect` process runs every rule. A delay runs from the broker's stamp on the event to the
moment at which a read_committed consumer has the alert, so the broker must share this machine's clock.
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
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from sealtrail.kafka_client.config import consumer_config, producer_config
from sealtrail.stack.local import EVENT_PARTITIONS, LocalStack
from tests.detect.events import call, calls, named
from tests.support import wait_until
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

POLICY = '[roles.fleet]\nagents = ["agent-*"]\ntools = ["web_search"]\n[episodes]\nmax_open = 10000\n'
TICK_SECONDS = 0.05
TICKS_PER_CROSSING = 10


def listen(deployment, arrivals, stop):
    """Note when each rule's alert on each agent arrives."""
    config = consumer_config(
        deployment.settings.kafka, group=deployment.topics.group("bench"), committed_only=True
    )
    with closing(Consumer({**config, "fetch.wait.max.ms": 10})) as consumer:
        consumer.assign(
            [TopicPartition(deployment.topics.alerts(rule), 0, OFFSET_BEGINNING) for rule in arrivals]
        )
        while not stop.is_set():
            if (message := consumer.poll(0.1)) is not None and not message.error():
                finding = json.loads(message.value())
                for agent in named(finding, "agent"):
                    arrivals[finding["finding_info"]["analytic"]["name"]].setdefault(agent, time.time())


def measure_delays(deployment, options, stack):
    stamps, arrivals = ({"allowlist": {}, "rejections": {}} for _ in range(2))
    stop, producer = threading.Event(), Producer(producer_config(deployment.settings.kafka))
    listener = threading.Thread(target=listen, args=(deployment, arrivals, stop))
    listener.start()
    stack.callback(listener.join)
    stack.callback(stop.set)

    def offend(rule, agent):
        """The last of these calls is the one that breaks the rule."""
        *earlier, last = [call(agent, "shell")] if rule == "allowlist" else calls(20, rejected=5, agent=agent)
        for value in earlier:
            producer.produce(deployment.topics.events, value, agent)

        def note(_, message):
            stamps[rule][agent] = message.timestamp()[1] / 1000

        producer.produce(deployment.topics.events, last, agent, on_delivery=note)

    for rule in arrivals:
        offend(rule, "agent-warm-up")
    producer.flush()
    wait_until(lambda: all(arrivals.values()), 180)
    started, per_tick = time.monotonic(), round(options.rate * TICK_SECONDS)
    for tick in range(options.alerts):
        for number in range(tick * per_tick, (tick + 1) * per_tick):
            agent = f"agent-{number % options.agents}"
            producer.produce(deployment.topics.events, call(agent), agent)
        offend("allowlist", f"agent-forbidden-{tick}")
        if not tick % TICKS_PER_CROSSING:
            offend("rejections", f"agent-rejected-{tick}")
        producer.flush()
        time.sleep(max(0, started + (tick + 1) * TICK_SECONDS - time.monotonic()))
    wait_until(lambda: all(stamps[rule].keys() <= arrivals[rule].keys() for rule in stamps), 180)
    for rule, sent in stamps.items():
        delays = [arrivals[rule][agent] - at for agent, at in sent.items() if agent != "agent-warm-up"]
        p99 = statistics.quantiles(delays, n=100, method="inclusive")[98]
        print(
            f"{rule}: {len(delays)} alerts beside {options.rate:,} calls/s: median "
            f"{statistics.median(delays):.2f} s, p99 {p99:.2f} s, most {max(delays):.2f} s"
        )


def measure_memory(deployment, options):
    """Every agent calls within one window, and one in ten breaks both rules that keep episodes by agent."""
    producer = Producer({**producer_config(deployment.settings.kafka), "queue.buffering.max.messages": 0})
    for number in range(options.agents):
        agent = f"agent-{number}"
        fields = {} if number % 10 else {"tool": "shell", "credential_handles_used": ["root"]}
        for _ in range(options.calls_each):
            producer.produce(deployment.topics.events, call(agent, **fields), agent)
    producer.flush()
    detector = deployment.start("detect", "--once")
    _, status, usage = os.wait4(detector.pid, 0)
    detector.returncode = os.waitstatus_to_exitcode(status)
    if detector.returncode:
        sys.exit(detector.log())
    print(f"peak memory: {peak_mib(usage):.0f} MiB, {options.agents:,} agents x {options.calls_each} calls")


def peak_mib(usage):
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--alerts", type=int, default=500, help="allowlist alerts to time, 20 a second")
    parser.add_argument("--rate", type=int, default=1000, help="ordinary calls a second beside them")
    parser.add_argument("--agents", type=int, default=100_000)
    parser.add_argument("--calls-each", type=int, default=2, help="calls of each agent, for the memory")
    parser.add_argument("--stack", type=Path, help="a running stack's folder; by default one is started")
    options = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if options.stack:
            stack = LocalStack(options.stack)
        else:
            (stack := cleanup.enter_context(temporary_stack(folder / "stack"))).up()
        timed, crowded = (
            cleanup.enter_context(closing(Deployment(stack, folder / name, EVENT_PARTITIONS)))
            for name in ("timed", "crowded")
        )
        timed.policy_file.write_text(POLICY)
        crowded.policy_file.write_text(POLICY.partition("[episodes]")[0])
        detector = timed.start("detect")
        with ExitStack() as listening:
            measure_delays(timed, options, listening)
        detector.stop()
        measure_memory(crowded, options)


if __name__ == "__main__":
    main()
