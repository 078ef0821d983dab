"""Builds and parses every key in an archive.

    manifests/TOPIC/PARTITION/SEQUENCE.json
    segments/TOPIC/PARTITION/YYYY-MM-DD/HH/SEQUENCE-SHA256.avro
    schemas/until-YYYY-MM-DD/SHA256.avsc
    content/TOPIC/PARTITION/SEQUENCE-FIRST-LAST-ATTEMPT.avro (in the content bucket)

Numbers are padded so that keys sort in the order they were written.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sealtrail.base.partition import Partition

MANIFESTS = "manifests/"
SEGMENTS = "segments/"
CONTENT = "content/"
MAX_SEQUENCE = 10**12 - 1
SEGMENT_KEY = r"segments/[A-Za-z0-9._=-]{1,249}/[0-9]{5}/[0-9-]{10}/[0-9]{2}/[0-9]{12}-[0-9a-f]{64}\.avro"
_CONTENT_NAME = r"([0-9]{12})-([0-9]{1,19})-([0-9]{1,19})-[0-9a-f]{16}\.avro"
CONTENT_KEY = r"content/[A-Za-z0-9._=-]{1,249}/[0-9]{5}/" + _CONTENT_NAME
_NUMBERED = re.compile(r"([0-9]{12})\.json")
_PARTITION = re.compile(r"[0-9]{5}")


def parse_partition(topic: str, folder: str) -> Partition | None:
    return Partition(topic, int(folder)) if _PARTITION.fullmatch(folder) else None


def manifest_folder(partition: Partition) -> str:
    return f"{MANIFESTS}{partition.topic}/{partition.number:05d}/"


def numbered_key(folder: str, sequence: int) -> str:
    return f"{folder}{sequence:012d}.json"


def parse_numbered_key(folder: str, key: str) -> int | None:
    match = _NUMBERED.fullmatch(key.removeprefix(folder))
    return int(match[1]) if match else None


def manifest_key(partition: Partition, sequence: int) -> str:
    return numbered_key(manifest_folder(partition), sequence)


def parse_manifest_key(partition: Partition, key: str) -> int | None:
    return parse_numbered_key(manifest_folder(partition), key)


def segment_folder(partition: Partition) -> str:
    return f"{SEGMENTS}{partition.topic}/{partition.number:05d}/"


def segment_prefix(partition: Partition, period_start: datetime, sequence: int) -> str:
    return f"{segment_folder(partition)}{period_start.astimezone(UTC):%Y-%m-%d/%H}/{sequence:012d}-"


def segment_key(partition: Partition, period_start: datetime, sequence: int, sha256: str) -> str:
    return f"{segment_prefix(partition, period_start, sequence)}{sha256}.avro"


class ContentName(NamedTuple):
    sequence: int
    offsets: range  # from the first record that has content to the last


def content_folder(partition: Partition) -> str:
    return f"{CONTENT}{partition.topic}/{partition.number:05d}/"


def content_key(partition: Partition, sequence: int, first: int, last: int, attempt: str) -> str:
    """`attempt` is 16 random hex digits, so that no two sealers ever write to one key."""
    return f"{content_folder(partition)}{sequence:012d}-{first}-{last}-{attempt}.avro"


def parse_content_key(partition: Partition, key: str) -> ContentName | None:
    match = re.fullmatch(re.escape(content_folder(partition)) + _CONTENT_NAME, key)
    return ContentName(int(match[1]), range(int(match[2]), int(match[3]) + 1)) if match else None


def schema_retain_until(retain_until: datetime) -> datetime:
    """A schema is stored once a day, and locked for as long as any of that day's segments."""
    return retain_until.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)


def schema_key(retain_until: datetime, sha256: str) -> str:
    return f"schemas/until-{schema_retain_until(retain_until):%Y-%m-%d}/{sha256}.avsc"
