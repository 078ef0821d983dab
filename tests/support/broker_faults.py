"""What a Kafka admin or an odd producer can do to a test deployment's events topic."""

import socket
import struct
import zlib
from functools import cache

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from sealtrail.base.varint import encode_long
from sealtrail.chain.segment import zstd
from sealtrail.kafka.admin import Admin
from sealtrail.kafka_client.config import producer_config
from sealtrail.provision.topics import create_topics
from tests.support import wait_until


def delete_below(deployment, offset, partition=0):
    for result in deployment.admin.delete_records(
        [TopicPartition(deployment.topics.events, partition, offset)]
    ).values():
        result.result()


def answer_as_a_former_leader(monkeypatch, topic, end):
    """In this process the topic ends too early, until that is doubted. tests/chaos has a real such broker."""
    ends, confirm_end = Admin.ends, Admin.confirm_end

    def stale_ends(admin, partitions):
        return {p: min(at, end) if p.topic == topic else at for p, at in ends(admin, partitions).items()}

    def doubt(admin, *arguments):
        monkeypatch.setattr(Admin, "ends", ends)
        confirm_end(admin, *arguments)

    monkeypatch.setattr(Admin, "ends", stale_ends)
    monkeypatch.setattr(Admin, "confirm_end", doubt)


def transact(deployment, committed=(), aborted=()):
    """Each value goes in a transaction of its own."""
    producer = Producer({**producer_config(deployment.settings.kafka), "transactional.id": deployment.bucket})
    producer.init_transactions(60)
    for values, end in ((committed, producer.commit_transaction), (aborted, producer.abort_transaction)):
        for value in values:
            producer.begin_transaction()
            producer.produce(deployment.topics.events, value, partition=0)
            producer.flush()
            end(60)


def recreate_topic(deployment):
    topic, admin = deployment.topics.events, deployment.admin
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics(timeout=60).topics)
    create_topics(deployment.settings.kafka, partitions=deployment.partitions, replicas=1)
    vars(deployment).pop("_producer", None)


def add_partitions(deployment, total):
    topic, admin = deployment.topics.events, deployment.admin
    admin.create_partitions([NewPartitions(topic, total)])[topic].result()
    wait_until(lambda: len(admin.list_topics(topic, timeout=60).topics[topic].partitions) == total)
    vars(deployment).pop("_producer", None)


def produce_with_raw_header(deployment, name, value):
    """Client libraries only send UTF-8 header names."""
    record = _sized(b"\0\0\0\x01" + _sized(value) + b"\x02" + _sized(name) + _sized(b"v"))
    produce_raw(deployment, 1, record)


def produce_packed(deployment, codec, *values, **place):
    """Write one compressed batch. A number among `values` stands for that many MiB of zeros."""
    produce_raw(deployment, len(values), packed(codec, values), codec, **place)


@cache
def packed(codec, values):
    packer = zstd.ZstdCompressor() if codec == "zstd" else zlib.compressobj(wbits=31)
    parts = []
    for delta, value in enumerate(values):
        chunks = [bytes(1 << 20)] * value if isinstance(value, int) else [value]
        size = sum(map(len, chunks))
        head = b"\0\0" + encode_long(delta) + b"\x01" + encode_long(size)
        parts += map(packer.compress, (encode_long(len(head) + size + 1) + head, *chunks, b"\0"))
    return b"".join(parts) + packer.flush()


def _sized(data):
    return encode_long(len(data)) + data


def produce_raw(deployment, count, records, codec=None, *, topic=None, partition=0):
    """Speaks Kafka's protocol (Produce v7) itself, to write a batch that no client library would."""
    attributes = {None: 0, "gzip": 1, "zstd": 4}[codec]
    checked = struct.pack(">hiqqqhii", attributes, count - 1, 0, 0, -1, -1, -1, count) + records
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    topic = (topic or deployment.topics.events).encode()
    request = struct.pack(
        f">hhihhhiih{len(topic)}siii",
        *(0, 7, 1, 0, -1, -1, 30_000, 1, len(topic), topic, 1, partition, len(batch)),
    )
    host, port = deployment.settings.kafka.bootstrap_servers.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(struct.pack(">i", len(request) + len(batch)) + request + batch)
        reply = connection.makefile("rb").read(24 + len(topic))
    if reply[-2:] != b"\0\0":
        raise KafkaException(f"The broker refused it: {reply[-2:].hex()}")


def _crc32c(data):
    crc, table = 0xFFFFFFFF, list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in table]
    for byte in data:
        crc = crc >> 8 ^ table[crc & 0xFF ^ byte]
    return crc ^ 0xFFFFFFFF
