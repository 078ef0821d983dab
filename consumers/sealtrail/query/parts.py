"""Verifies some segments and writes their events to one Parquet file. It runs in a worker process."""

import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from sealtrail.archive.store import Store
from sealtrail.chain.keys import Keyring
from sealtrail.query.batches import ARROW_SCHEMA, LARGE_EVENT_BYTES, batches_of
from sealtrail.query.index import File, Part, Source
from sealtrail.reader.archive import Archive, ChainEntry, records_in
from sealtrail.reader.events import SealedEvent, Undecodable, decode_records

SORTED_BYTES = 64 << 20  # sorted by session at a time, so that a query for one skips most row groups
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


def build_part(
    store: Store,
    keyring: Keyring,
    retain_days: int | None,
    folder: Path,
    segments: list[tuple[ChainEntry, Source]],
) -> Part:
    archive, sources = Archive(store, keyring, retain_days=retain_days), list[Source]()
    name = f"date={segments[0][0].manifest.period.start:%Y-%m-%d}/{uuid.uuid4().hex}.parquet"
    (folder / name).parent.mkdir(exist_ok=True)
    batches = (batch for pair in segments for batch in batches_of(_events(archive, *pair, sources)))
    skipping = {"write_statistics": _FILTERED, "bloom_filter_options": _BLOOM_FILTERS}
    with pq.ParquetWriter(folder / name, ARROW_SCHEMA, compression="zstd", **skipping) as writer:
        for run in _runs(batches):
            writer.write_table(pa.Table.from_batches(run).sort_by("session_id"), ROW_GROUP_ROWS)
    return Part(File.of(folder, name), tuple(sources))


def _events(
    archive: Archive, sealed: ChainEntry, source: Source, done: list[Source]
) -> Iterator[SealedEvent]:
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


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """DuckDB reads many rows of a row group at once, so a batch of large events is a group of its own."""
    run, size = [], 0
    for batch in batches:
        if (batch_bytes := batch.nbytes) > batch.num_rows * LARGE_EVENT_BYTES:
            yield [batch]
            continue
        run.append(batch)
        size += batch_bytes
        if size > SORTED_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run
