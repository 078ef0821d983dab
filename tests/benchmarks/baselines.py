"""What sealing and verifying are compared with."""

import hashlib
import json
import os
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from sealtrail.chain.segment import BLOCK_RECORDS, PACKING, zstd
from sealtrail.kafka_client.config import consumer_config
from tests.interop.programs import java_program


def write_json_chain(events, path):
    previous = "0" * 64
    with path.open("w") as file:
        for event in events:
            entry = {**event, "previous_hash": previous}
            previous = entry["hash"] = hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()
            file.write(json.dumps(entry) + "\n")


def verify_json_chain(path):
    previous = "0" * 64
    with path.open() as file:
        for line in file:
            entry = json.loads(line)
            stated = entry.pop("hash")
            computed = hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()
            if (entry["previous_hash"], computed) != (previous, stated):
                raise ValueError("The chain is broken.")
            previous = stated


def floor(deployment, count):
    """Consume, one SHA-256 a record, and zstd as the sealer sets it. It stores nothing."""
    config = consumer_config(
        deployment.settings.kafka, group=deployment.topics.group("floor"), committed_only=False
    )
    with closing(
        Consumer({**config, "enable.partition.eof": False, "fetch.queue.backoff.ms": 5})
    ) as consumer:
        topic = deployment.topics.events
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(deployment.partitions)])
        while count:
            values = [message.value() for message in consumer.consume(min(count, BLOCK_RECORDS), 1)]
            for value in values:
                hashlib.sha256(value).digest()
            zstd.compress(b"".join(values), options=PACKING)
            count -= len(values)


@contextmanager
def camel_sink(deployment, count):
    """Yield a function that copies the topic once, and returns the JVM's CPU and wall seconds."""
    kafka, archive = deployment.settings.kafka, deployment.settings.archive
    command = java_program(Path(__file__).parent / "camel" / "Sink.java", "Apache Camel")
    arguments = [
        kafka.bootstrap_servers,
        deployment.topics.events,
        archive.endpoint_url,
        archive.bucket,
        str(count),
    ]
    keys = {"AWS_ACCESS_KEY_ID": archive.access_key, "AWS_SECRET_ACCESS_KEY": archive.secret_key}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    jvm = subprocess.Popen([*command, *arguments], env={**os.environ, **keys}, **pipes)

    def copy():
        print(file=jvm.stdin, flush=True)
        return tuple(map(float, jvm.stdout.readline().split()))

    try:
        yield copy
    finally:
        jvm.kill()
        jvm.wait()
