"""Verifies some segments and writes their events to one Parquet file. It runs in a worker process."""

import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from sealtrail.archive import Store
from sealtrail.chain.keys import Keyring
from sealtrail.events.schema import Schema
from sealtrail.query.columns import all_columns, event_columns, types_of
from sealtrail.query.index import CachedFile, CachedSegment, Part, Wanted
from sealtrail.query.views import NO_HASH
from sealtrail.reader import Archive, SealedEvent
from sealtrail.reader.archive import open_sealed
from sealtrail.reader.copies import write_label
from sealtrail.reader.events import Undecodable, decode_records, parse_json_field

if TYPE_CHECKING:
    from sealtrail.query.unsealed import UnsealedEvent

SORTED_BYTES = 64 << 20  # this much is sorted by session, so that a query for one skips most row groups
ROW_GROUP_ROWS = 32_768
MAX_NAMED_UNDECODABLE = 10  # in each segment
_FILTERED = [
    "kind",
    "agent_id",
    "session_id",
    "parent_session_id",
    "parent_agent_id",
    "broker_time",
    "timestamp",
]
_BLOOM_FILTERS = {"session_id": {"ndv": 8192, "fpp": 0.01}}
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
Found = TypeVar("Found", SealedEvent, "UnsealedEvent")


def build_part(
    store: Store,
    keyring: Keyring,
    retain_days: int | None,
    folder: Path,
    segments: list[Wanted],
) -> Part:
    archive, sources = Archive(store, keyring, retain_days=retain_days), list[CachedSegment]()
    name = f"date={segments[0].entry.manifest.period.start:%Y-%m-%d}/{uuid.uuid4().hex}.parquet"
    (folder / name).parent.mkdir(exist_ok=True)
    write_label(folder / name, [wanted.copy for wanted in segments if wanted.copy])
    decoded = (_events(archive, wanted, sources) for wanted in segments)
    _write(
        folder / name, (batch for events in decoded for batch in _batches_of(events, _size, _place_columns))
    )
    return Part(CachedFile.of(folder, name), tuple(sources))


def write_unsealed(path: Path, events: Iterable["UnsealedEvent"]) -> None:
    _write(path, _batches_of(events, lambda found: found.size, _unsealed_place_columns))


def _write(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    skipping = {"write_statistics": _FILTERED, "bloom_filter_options": _BLOOM_FILTERS}
    with pq.ParquetWriter(path, ARROW_SCHEMA, compression="zstd", **skipping) as writer:
        for group in _sort_groups(batches):
            writer.write_table(pa.Table.from_batches(group).sort_by("session_id"), ROW_GROUP_ROWS)


def _events(archive: Archive, wanted: Wanted, done: list[CachedSegment]) -> Iterator[SealedEvent]:
    opened = open_sealed(archive.store, archive.retention, wanted.entry, wanted.terms)
    manifest, count, named = opened.manifest, 0, list[str]()

    def note(record: Undecodable) -> None:
        nonlocal count
        count += 1
        if count <= MAX_NAMED_UNDECODABLE:
            named.append(str(record))

    yield from decode_records(manifest, opened.records(), archive.schemas(manifest), note)
    done.append(
        replace(
            wanted.source, findings=tuple(opened.findings), undecodable=count, undecodable_named=tuple(named)
        )
    )


def _sort_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Gathers the batches that are sorted and written together.

    DuckDB reads many rows of a row group at once, so a batch of large events is written alone.
    """
    group, size = [], 0
    for batch in batches:
        if (batch_bytes := batch.nbytes) > batch.num_rows * LARGE_EVENT_BYTES:
            yield [batch]
            continue
        group.append(batch)
        size += batch_bytes
        if size > SORTED_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _size(found: SealedEvent) -> int:
    return len(found.sealed.record.value or b"") + sum(map(len, found.sealed.content))


def _batches_of(
    events: Iterable[Found], size_of: Callable[[Found], int], places: Callable[[list[Found]], Columns]
) -> Iterator[pa.RecordBatch]:
    """One segment's events, grouped by schema and size. Batches are built by column, which is mostly C."""
    alike: dict[tuple[Schema, bool], list[Found]] = defaultdict(list)
    size = 0
    for found in events:
        length = size_of(found)
        (group := alike[found.schema, length > LARGE_EVENT_BYTES]).append(found)
        size += length
        if len(group) == BATCH_ROWS or size > BATCH_BYTES:
            yield from (_batch(same, places(same)) for same in alike.values())
            alike.clear()
            size = 0
    yield from (_batch(same, places(same)) for same in alike.values())


def _batch(alike: list[Found], places: Columns) -> pa.RecordBatch:
    columns = _event_columns(alike) | places
    arrays = [
        pa.array(columns[name], kind) if name in columns else pa.nulls(len(alike), kind)
        for name, kind in _FIELD_TYPES.items()
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=ARROW_SCHEMA)


def _event_columns(alike: list[Found]) -> Columns:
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
    columns["envelope_hash"], columns["content_hash"] = zip(*(found.identity for found in alike), strict=True)
    return columns | {"content": [found.content_state for found in alike]}


def _place_columns(alike: list[SealedEvent]) -> Columns:
    log, count = alike[0].manifest.log, len(alike)
    records, _, previous_links, links, *_ = zip(*(found.sealed for found in alike), strict=True)
    offsets, times_ms, *_ = zip(*records, strict=True)
    times_us = {time_ms: _time_us(time_ms) for time_ms in set(times_ms)}
    return {
        "topic": [log.topic] * count,
        "partition": [log.partition] * count,
        "generation": [log.generation] * count,
        "offset": offsets,
        "broker_time": list(map(times_us.get, times_ms)),
        "record_hash": list(map(bytes.hex, links)),
        "previous_hash": list(map(bytes.hex, previous_links)),
    }


def _unsealed_place_columns(alike: list["UnsealedEvent"]) -> Columns:
    places = [(*found.partition, found.record.offset) for found in alike]
    return {
        **dict(zip(("topic", "partition", "offset"), zip(*places, strict=True), strict=True)),
        "broker_time": [_time_us(found.record.time_ms) for found in alike],
        "record_hash": [f"{NO_HASH}{topic}/{number}/{offset}" for topic, number, offset in places],
    }


def _time_us(time_ms: int) -> int:
    return max(0, min(time_ms, _MAX_TIME_MS)) * 1000


def _valid_json(text: str) -> str | None:
    """One value that is not JSON would fail every query of its column, so it becomes a JSON string."""
    if not text:
        return None
    return msgspec.json.encode(text).decode() if parse_json_field(text) is text else text
