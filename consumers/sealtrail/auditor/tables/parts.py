"""Verifies some segments and writes their events to one Parquet file. It runs in a worker process."""

import math
import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from sealtrail.archive.store import Store
from sealtrail.auditor.events.reading import SealedEvent, Undecodable, decode_records
from sealtrail.auditor.events.resent import content_hash
from sealtrail.auditor.reader import Archive, Sealed, records_in
from sealtrail.auditor.rows import parse_json_field
from sealtrail.auditor.tables.columns import all_columns, event_columns, types_of
from sealtrail.auditor.tables.index import File, Part, Source
from sealtrail.chain.keys import Keyring
from sealtrail.events.schema import Schema

BATCH_ROWS = 2048
BATCH_BYTES = 8 << 20
SORTED_BYTES = 64 << 20  # sorted by session at a time, so that a query for one skips most row groups
ROW_GROUP_ROWS = 32_768
MAX_NAMED_UNDECODABLE = 10  # in each segment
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
_JOINED = dict.fromkeys(("event_id", "agent_id", "session_id"), "")  # never null, whatever the schema


def build_part(
    store: Store,
    keyring: Keyring,
    retain_days: int | None,
    folder: Path,
    segments: list[tuple[Sealed, Source]],
) -> Part:
    archive, sources = Archive(store, keyring, retain_days=retain_days), list[Source]()
    name = f"date={segments[0][0].manifest.period.start:%Y-%m-%d}/{uuid.uuid4().hex}.parquet"
    (folder / name).parent.mkdir(exist_ok=True)
    schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in all_columns().items()})
    events = (found for sealed, source in segments for found in _events(archive, sealed, source, sources))
    skipping = {"write_statistics": _FILTERED, "bloom_filter_options": _BLOOM_FILTERS}
    with pq.ParquetWriter(folder / name, schema, compression="zstd", **skipping) as writer:
        for batches in _runs(_batches(events, schema)):
            writer.write_table(pa.Table.from_batches(batches).sort_by("session_id"), ROW_GROUP_ROWS)
    return Part(File.of(folder, name), tuple(sources))


def _events(archive: Archive, sealed: Sealed, source: Source, done: list[Source]) -> Iterator[SealedEvent]:
    manifest, fetched, count, named = sealed.manifest, archive.segment(sealed), 0, list[str]()

    def note(record: Undecodable) -> None:
        nonlocal count
        count += 1
        if count <= MAX_NAMED_UNDECODABLE:
            named.append(str(record))

    yield from decode_records(manifest, records_in(manifest, fetched.data), archive.schemas(manifest), note)
    done.append(
        replace(source, findings=tuple(fetched.findings), undecodable=count, undecodable_named=tuple(named))
    )


def _batches(events: Iterable[SealedEvent], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    rows, size, row_type = [], 0, pa.struct(schema)
    for found in events:
        rows.append(_row(found))
        size += len(found.sealed.record.value or b"")
        if len(rows) == BATCH_ROWS or size > BATCH_BYTES:
            yield pa.RecordBatch.from_struct_array(pa.array(rows, row_type))
            rows, size = [], 0
    if rows:
        yield pa.RecordBatch.from_struct_array(pa.array(rows, row_type))


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    run, size = [], 0
    for batch in batches:
        run.append(batch)
        size += batch.nbytes
        if size > SORTED_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _row(found: SealedEvent) -> dict[str, Any]:
    misfits, json_fields, numbers = _plan(found.schema)
    row, sealed, log = found.event, found.sealed, found.manifest.log
    content = content_hash(row)
    other = {name: row.pop(name) for name in misfits}
    for name in numbers:
        if row[name] is not None and not math.isfinite(row[name]):  # one NaN would spoil every sum
            other[name] = str(row.pop(name))
    for name in json_fields:
        row[name] = _valid_json(row[name])
    time_ns = row.get("timestamp")
    return {
        **_JOINED,
        **row,
        "timestamp": time_ns and time_ns // 1000,
        "timestamp_ns": time_ns,
        "other_fields": msgspec.json.encode(other).decode() if other else None,
        "topic": log.topic,
        "partition": log.partition,
        "generation": log.generation,
        "offset": sealed.record.offset,
        "broker_time": max(0, min(sealed.record.time_ms, _MAX_TIME_MS)) * 1000,
        "record_hash": sealed.link.hex(),
        "previous_hash": sealed.previous_link.hex(),
        "content_hash": content,
    }


@cache
def _plan(schema: Schema) -> tuple[list[str], list[str], list[str]]:
    """The fields that fit no column, such as a newer release's; those that hold JSON; the numbers."""
    types = types_of(schema)
    fitting = {name: kind for name, kind in types.items() if kind and event_columns().get(name) == kind}
    return (
        [name for name in types if name not in fitting and name != "kind"],
        [name for name, kind in fitting.items() if kind == "JSON"],
        [name for name, kind in fitting.items() if kind == "DOUBLE"],
    )


def _valid_json(text: str) -> str | None:
    """One value that is not JSON would fail every query of its column, so it becomes a JSON string."""
    if not text:
        return None
    return msgspec.json.encode(text).decode() if parse_json_field(text) is text else text
