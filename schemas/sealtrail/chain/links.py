"""A Kafka record's frame, and the link that chains it to the record before.

    frame      = the Avro encoding of offset, broker time, key, headers and value
    link       = SHA-256(0x00 ‖ previous link ‖ frame)
    first link = SHA-256(0x02 ‖ origin)

A link is thus also the RFC 6962 leaf hash of `previous link ‖ frame`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from sealtrail.base.varint import decode_long, encode_long
from sealtrail.errors import FormatError

LINK_BYTES = 32
MAX_HEADERS = 100_000  # librdkafka delivers no more of one record

Headers = tuple[tuple[bytes, bytes | None], ...]


class Record(NamedTuple):
    offset: int
    time_ms: int
    key: bytes | None
    headers: Headers
    value: bytes | None


def first_link(origin: str) -> bytes:
    return sha256(b"\x02" + origin.encode()).digest()


def next_link(previous: bytes, frame: bytes | memoryview) -> bytes:
    link = sha256(b"\x00" + previous)
    link.update(frame)
    return link.digest()


def format_frame(record: Record) -> bytes:
    offset, time_ms, key, headers, value = record
    fields = format_optional(key), format_headers(headers), format_optional(value)
    return b"".join((encode_long(offset), encode_long(time_ms), *fields))


def format_headers(headers: Headers) -> bytes:
    pairs = b"".join(encode_long(len(name)) + name + format_optional(data) for name, data in headers)
    return encode_long(len(headers)) + pairs + b"\x00" if headers else b"\x00"


def parse_frame(data: bytes, position: int = 0) -> tuple[Record, int]:
    """Return the record at `position`, and the position after its frame."""
    try:
        offset, position = decode_long(data, position)
        time_ms, position = decode_long(data, position)
        key, position = _parse_optional(data, position)
        headers = []
        count, position = decode_long(data, position)
        if count:
            if count > MAX_HEADERS:
                raise FormatError("a record has too many headers")
            for _ in range(count):
                name, position = _parse_bytes(data, position)
                content, position = _parse_optional(data, position)
                headers.append((name, content))
            if count < 0 or data[position]:
                raise FormatError("a record's headers are not one list")
            position += 1
        value, position = _parse_optional(data, position)
    except IndexError:
        raise FormatError("a record is cut short") from None
    return Record(offset, time_ms, key, tuple(headers), value), position


def format_optional(content: bytes | None) -> bytes:
    return b"\x00" if content is None else b"\x02" + encode_long(len(content)) + content


def _parse_optional(data: bytes, position: int) -> tuple[bytes | None, int]:
    if data[position] == 2:
        return _parse_bytes(data, position + 1)
    if data[position] == 0:
        return None, position + 1
    raise FormatError("a record's field is neither null nor bytes")


def _parse_bytes(data: bytes, position: int) -> tuple[bytes, int]:
    size, position = decode_long(data, position)
    if not 0 <= size <= len(data) - position:
        raise FormatError("a record's field has an impossible size")
    return data[position : position + size], position + size


@dataclass
class Records:
    """Consecutive records of one partition, held as columns so that no Python runs for each of them."""

    offsets: list[int] = field(default_factory=list)
    times_ms: list[int] = field(default_factory=list)
    keys: list[bytes | None] = field(default_factory=list)
    headers: list[Headers] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Records":
        return cls(*map(list, zip(*records, strict=True)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Record]:
        return map(Record, self.offsets, self.times_ms, self.keys, self.headers, self.values)

    def __getitem__(self, part: slice) -> "Records":
        return Records(
            self.offsets[part], self.times_ms[part], self.keys[part], self.headers[part], self.values[part]
        )
