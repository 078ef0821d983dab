"""Excising one event out of many when its time is known: the whole command's time and peak memory.

python -m tests.benchmarks.excise [--events 10000000] [--rounds 3]
"""

import argparse
import logging
import os
import sys
from itertools import cycle, islice

from confluent_kafka import Producer

from sealtrail.base.times import format_ms
from sealtrail.events.content import CONTENT_HEADER, split
from sealtrail.kafka_client.config import producer_config
from tests.benchmarks import workload
from tests.benchmarks.processes import measure
from tests.support.sealing import seal_once

PARTITIONS = 4
BATCH_EVENTS = 1_000_000  # sealed at a time


def fill(deployment, count, wanted):
    """Returns the ids and broker times of the events with the `wanted` numbers."""
    pool = [
        (event["agent_id"], event["event_id"].encode(), *split(event))
        for event in workload.events(min(count, workload.POOL))
    ]
    producer = Producer({**producer_config(deployment.settings.kafka), "linger.ms": 5})
    times = {}
    for number, (agent, old_id, value, content) in enumerate(islice(cycle(pool), count), 1):
        new_id, options = os.urandom(16).hex("-", 7) + "00", {}
        if number in wanted:
            options["on_delivery"] = lambda _, sent, id=new_id: times.update({id: sent.timestamp()[1]})
        value = value.replace(old_id, new_id.encode(), 1)
        producer.produce(
            deployment.events_topic, value, agent, headers=[(CONTENT_HEADER, content)], **options
        )
        if number % 20_000 == 0 or number == count:
            producer.flush()
        if number % BATCH_EVENTS == 0 or number == count:
            seal_once(deployment)
            print(f"{number:,} of {count:,} events are sealed", file=sys.stderr)
    return times


def main(events, rounds):
    logging.disable(logging.INFO)
    with workload.deployments() as make:
        deployment = make(PARTITIONS)
        deployment.make_erasable()
        times = fill(deployment, events, {events * (2 * n + 1) // (2 * rounds) for n in range(rounds)})
        env = {"SEALTRAIL_CONFIG": deployment.config, "XDG_CACHE_HOME": deployment.folder}
        for event_id, time_ms in times.items():
            second = ("--since", format_ms(time_ms), "--until", format_ms(time_ms + 1000))
            used = measure("excise", "--event", event_id, *second, "--reason", "benchmark", "--yes", env=env)
            print(f"one of {events:,}: {used.wall:.1f} s wall, {used.cpu:.1f} s CPU, {used.peak_mb:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
