"""Validates whole events as strictly as the codec, but extracts only their agent, stream and time."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from io import BytesIO
from itertools import groupby
from typing import cast

import fastavro

from sealtrail.base.varint import encode_long
from sealtrail.events.peek import ASCII, Matcher, matcher_of, symbols_of
from sealtrail.events.schema import PREFIX_BYTES, Schema

# These are often too long for a pattern, or not ASCII. Naming a field here changes only the speed.
_FREE_TEXTS = {
    *("arguments", "rejection_reason", "result_summary", "attributes", "prompt", "reply", "message"),
    *("inputs", "choice", "reason", "before", "after", "details"),
}
_TAKEN = ("agent_id", "stream_id", "stream_seq", "timestamp", "captured")
_LONGS = fastavro.parse_schema({"type": "array", "items": "long"})

Envelope = tuple[bytes, bytes, int, int, str]  # the fields in _TAKEN; `text_of` decodes the first two


def read_envelopes(values: Iterable[bytes], schemas: Mapping[bytes, Schema]) -> Iterator[Envelope | None]:
    """Yields None for a value that is damaged, unusual or of another schema. The caller must decode it."""
    heads = [_check(value, schemas) for value in values]
    longs = _read_longs([head[2] + head[3] for head in heads if head])
    captures = symbols_of("captured")
    for head in heads:
        yield (head[0], head[1], next(longs), next(longs), captures[head[4]]) if head else None


def _check(value: bytes, schemas: Mapping[bytes, Schema]) -> tuple[bytes, ...] | None:
    if (schema := schemas.get(value[:PREFIX_BYTES])) is None:
        return None
    head, position = None, PREFIX_BYTES
    try:
        for match in _steps(schema):
            if match:
                if (found := match(value, position)) is None:
                    return None
                head, position = head or found.groups(), found.end()
            elif not (size := value[position]):
                position += 1
            else:
                start = position + 1
                if size > 0x7F:
                    if not 0 < (high := value[start]) <= 0x7F:  # overlong, or a text of 8 KiB or more
                        return None
                    size, start = size & 0x7F | high << 7, start + 1
                if size & 1:  # negative
                    return None
                position = start + (size >> 1)
                value[start:position].decode()
    except (IndexError, UnicodeDecodeError):
        return None
    return head if position == len(value) else None


@cache
def _steps(schema: Schema) -> list[Matcher | None]:
    """A matcher for each run of short fields, and None for each free text."""
    fields = schema.fields
    steps: list[Matcher | None] = []
    for is_free, run in groupby(range(len(fields)), lambda place: fields[place]["name"] in _FREE_TEXTS):
        places = list(run)
        steps += [None] * len(places) if is_free else [matcher_of(fields, places, ASCII, _TAKEN)]
    return steps


def _read_longs(pairs: list[bytes]) -> Iterator[int]:
    """As one Avro array, which fastavro reads four times as fast as Python reads each."""
    array = b"".join([encode_long(2 * len(pairs)), *pairs, b"\0"])
    return iter(cast(list[int], fastavro.schemaless_reader(BytesIO(array), _LONGS)))
