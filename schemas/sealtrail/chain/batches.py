"""Frames and links a whole block of records at once. It gives the same bytes as `links`, but faster."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from hashlib import sha256
from itertools import pairwise, repeat
from operator import lt
from typing import Any, NamedTuple, cast

from sealtrail.base.varint import decode_long, encode_long
from sealtrail.chain.links import (
    LINK_BYTES,
    Records,
    format_headers,
    format_optional,
    next_link,
    parse_frame,
)
from sealtrail.errors import FormatError

_start_link = sha256(b"\x00").copy  # copying a hash object is faster than making one
_CONTINUED = [bytes([0x80 | low << 1]) for low in range(64)]
_NUMBER = rb"([\x80-\xff]{0,9}[\x00-\x7f])"
_SHORT_KEY = b"|".join(re.escape(encode_long(size)) + b".{%d}" % size for size in range(64))
# A frame up to its value, in the usual case: a short key, no headers, and a value under 8 KiB.
_USUAL_FRAME = re.compile(
    _NUMBER * 2 + rb"(?:\x02(?:%b)|\x00)\x00\x02([\x80-\xff]?[\x00-\x7f])" % _SHORT_KEY, re.DOTALL
)

_SHORT_VALUE = b"|".join(
    re.escape(encode_long(size)) + b".{%d}" % size for size in (32, *range(33, 128), *range(32))
)
_HEADER = rb"(?:%b)(?:\x02(?:%b)|\x00)" % (_SHORT_KEY, _SHORT_VALUE)


@cache
def _frame_with_headers() -> Callable[[bytes, int], re.Match[bytes] | None]:
    """As `_USUAL_FRAME`, with up to three short headers, such as a hash and a signature."""
    headers = rb"((?:\x02|\x04%b|\x06(?:%b){2})%b\x00)" % (_HEADER, _HEADER, _HEADER)
    rest = rb"(?:\x02(?:%b)|\x00)%b\x02([\x80-\xff]?[\x00-\x7f])" % (_SHORT_KEY, headers)
    return re.compile(_NUMBER * 2 + rest, re.DOTALL).match


class _Sizes(dict[bytes, int]):
    def __missing__(self, encoded: bytes) -> int:
        size = decode_long(encoded, 0)[0]
        if size < 0:
            raise FormatError("a record's field has an impossible size")
        return self.setdefault(encoded, size)


_SIZES = _Sizes()


class _Encodings(dict[Any, bytes]):
    """Neighbouring records share times and keys, so each is encoded once."""

    def __init__(self, encode: Callable[[Any], bytes]) -> None:
        self._encode = encode

    def __missing__(self, value: Any) -> bytes:
        return self.setdefault(value, self._encode(value))


class Scan(NamedTuple):
    offsets: Sequence[int]
    times_ms: set[int]
    frame_ends: list[int]  # a frame's link follows it, and the next frame follows that


def chain_into(
    block: bytearray, records: Records, link: bytes, limit: int, headers: list[bytes] | None = None
) -> list[bytes]:
    """Add each record's frame and link to `block` until it has `limit` bytes, and return those links.

    `headers`, which are encoded already, replace the records' own. It also stops where they end.
    """
    links = []
    for frame in _format_frames(records, headers):
        hashed = _start_link()
        hashed.update(link + frame)
        link = hashed.digest()
        links.append(link)
        block += frame
        block += link
        if len(block) >= limit:
            break
    return links


def _format_frames(records: Records, headers: list[bytes] | None) -> Iterator[bytes]:
    values = cast(list[bytes], records.values)
    columns = (
        format_offsets(records.offsets),
        map(_Encodings(encode_long).__getitem__, records.times_ms),
        map(_Encodings(format_optional).__getitem__, records.keys),
        headers or (map(format_headers, records.headers) if any(records.headers) else repeat(b"\x00")),
        *(
            [map(format_present_size, map(len, values)), values]
            if all(values)
            else [map(format_optional, values)]
        ),
    )
    return map(b"".join, zip(*columns, strict=False))


def scan_block(block: bytes, count: int) -> Scan:
    """Find where each record lies, without copying its key or value."""
    usual, sizes, position = _USUAL_FRAME.match, _SIZES, 0
    offsets, times, ends = [], set(), []
    for _ in range(count):
        if match := usual(block, position):
            offset, time, size = match.groups()
            end = match.end() + sizes[size]
        elif match := _frame_with_headers()(block, position):
            offset, time, _, size = match.groups()
            end = match.end() + sizes[size]
        else:
            record, end = parse_frame(block, position)
            offset, time = encode_long(record.offset), encode_long(record.time_ms)
        offsets.append(offset)
        times.add(time)
        ends.append(end)
        position = end + LINK_BYTES
    if position != len(block):
        raise FormatError(
            "a record is cut short" if position > len(block) else "a block holds more than its records"
        )
    first = decode_long(offsets[0], 0)[0]
    run: Sequence[int] = range(first, first + count)
    if offsets != format_offsets(run):
        run = [decode_long(offset, 0)[0] for offset in offsets]
    return Scan(run, {decode_long(time, 0)[0] for time in times}, ends)


def headers_in(block: bytes, count: int) -> Iterator[tuple[int, bytes, int]]:
    """For each record of a block that has verified: its offset, its encoded headers, and where it starts."""
    usual, sizes, position = _frame_with_headers(), _SIZES, 0
    for _ in range(count):
        if match := usual(block, position):
            yield decode_long(block, position)[0], match[3], position
            end = match.end() + sizes[match[4]]
        else:
            record, end = parse_frame(block, position)
            yield record.offset, format_headers(record.headers), position
        position = end + LINK_BYTES


def links_in(block: bytes, frame_ends: list[int], before: bytes) -> tuple[list[bytes], list[bytes]]:
    """A block's links as stored, and as recomputed from each frame and the stored link just before it."""
    computed = [next_link(before, memoryview(block)[: frame_ends[0]])]
    for start, end in pairwise(frame_ends):
        hashed = _start_link()
        hashed.update(block[start:end])
        computed.append(hashed.digest())
    return [block[end : end + LINK_BYTES] for end in frame_ends], computed


def ascend(offsets: Sequence[int]) -> bool:
    return isinstance(offsets, range) or all(map(lt, offsets, offsets[1:]))


@lru_cache(maxsize=8192)
def format_present_size(size: int) -> bytes:
    """What stands before optional bytes that are there, and also before the only item of a list of bytes."""
    return b"\x02" + encode_long(size)


def format_offsets(offsets: Sequence[int]) -> list[bytes]:
    """Offsets ascend. In an unbroken run, 64 at a time differ only in their first byte."""
    first, last = offsets[0], offsets[-1]
    if first < 64 or last - first + 1 != len(offsets) or last >= 2**63:
        return list(map(encode_long, offsets))
    rests = (encode_long(high << 6)[1:] for high in range(first >> 6, (last >> 6) + 1))
    encoded = [low + rest for rest in rests for low in _CONTINUED]
    return encoded[first & 63 :][: len(offsets)]
