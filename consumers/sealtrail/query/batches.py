"""Turns events into Arrow batches. It works a column at a time, which leaves most of the work to C."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from sealtrail.events.schema import Schema
from sealtrail.query.columns import all_columns, event_columns, types_of
from sealtrail.reader.duplicates import content_hash
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.rows import parse_json_field

BATCH_ROWS = 512
BATCH_BYTES = 4 << 20
LARGE_EVENT_BYTES = 16 << 10
_MAX_TIME_MS = 253_402_300_799_999  # the end of the year 9999
_ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "JSON": pa.string(),
    "VARCHAR[]": pa.list_(pa.string()),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "BLOB": pa.binary(),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}
_FIELD_TYPES = {name: _ARROW_TYPES[kind] for name, kind in all_columns().items()}
ARROW_SCHEMA = pa.schema(_FIELD_TYPES)

Columns = dict[str, Sequence[Any]]


def batches_of(events: Iterable[SealedEvent]) -> Iterator[pa.RecordBatch]:
    """The events of one segment, in no particular order. Large events get batches of their own."""
    alike, size = defaultdict[tuple[Schema, bool], list[SealedEvent]](list), 0
    for found in events:
        length = len(found.sealed.record.value or b"")
        (group := alike[found.schema, length > LARGE_EVENT_BYTES]).append(found)
        size += length
        if len(group) == BATCH_ROWS or size > BATCH_BYTES:
            yield from map(_batch, alike.values())
            alike.clear()
            size = 0
    yield from map(_batch, alike.values())


def _batch(alike: list[SealedEvent]) -> pa.RecordBatch:
    columns = _event_columns(alike) | _place_columns(alike)
    arrays = [
        pa.array(columns[name], kind) if name in columns else pa.nulls(len(alike), kind)
        for name, kind in _FIELD_TYPES.items()
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=ARROW_SCHEMA)


def _event_columns(alike: list[SealedEvent]) -> Columns:
    # One schema's events all have the same fields, in the same order.
    events = [found.event for found in alike]
    columns: Columns = dict(zip(events[0], zip(*map(dict.values, events), strict=True), strict=True))
    other = defaultdict[int, dict[str, Any]](dict)  # by row
    written = types_of(alike[0].schema)
    for name in [name for name in columns if name != "kind"]:
        kind = event_columns().get(name)
        if kind is None or written.get(name, kind) != kind:  # such as a newer release's field
            for row, value in enumerate(columns.pop(name)):
                other[row][name] = value
        elif kind == "JSON":
            columns[name] = list(map(_valid_json, columns[name]))
        elif kind == "DOUBLE" and not all(map(math.isfinite, filter(None, columns[name]))):
            columns[name] = numbers = list(columns[name])
            for row, number in enumerate(numbers):
                if number and not math.isfinite(number):  # one NaN would spoil every sum
                    other[row][name], numbers[row] = str(number), None
    if other:
        rows = map(other.get, range(len(events)))
        columns["other_fields"] = [fields and msgspec.json.encode(fields).decode() for fields in rows]
    if times_ns := columns.get("timestamp"):
        columns["timestamp_ns"], columns["timestamp"] = times_ns, [time_ns // 1000 for time_ns in times_ns]
    return columns | {"content_hash": list(map(content_hash, events))}


def _place_columns(alike: list[SealedEvent]) -> Columns:
    log, count = alike[0].manifest.log, len(alike)
    records, _, previous_links, links = zip(*(found.sealed for found in alike), strict=True)
    offsets, times_ms, *_ = zip(*records, strict=True)
    times_us = {time_ms: max(0, min(time_ms, _MAX_TIME_MS)) * 1000 for time_ms in set(times_ms)}
    return {
        "topic": [log.topic] * count,
        "partition": [log.partition] * count,
        "generation": [log.generation] * count,
        "offset": offsets,
        "broker_time": list(map(times_us.get, times_ms)),
        "record_hash": list(map(bytes.hex, links)),
        "previous_hash": list(map(bytes.hex, previous_links)),
    }


def _valid_json(text: str) -> str | None:
    """One value that is not JSON would fail every query of its column, so it becomes a JSON string."""
    if not text:
        return None
    return msgspec.json.encode(text).decode() if parse_json_field(text) is text else text
