"""Verifies an archive. The five steps have the same numbers in docs/verifying.md."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from sealtrail.archive import Store
from sealtrail.base.partition import Partition
from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.note import Note
from sealtrail.reader import Archive, ChainEntry, Finding, Report
from sealtrail.reader.archive import fetch_sealed
from sealtrail.reader.coverage import check_coverage
from sealtrail.reader.objects import Fetched
from sealtrail.reader.retention import Retention
from sealtrail.reader.workers import run_jobs
from sealtrail.verify.events.runner import EventChecks
from sealtrail.verify.pins import Pin

JOB_RECORDS = 100_000
JOB_MANIFESTS = 50
PARALLEL_FROM_RECORDS = 400_000


def verify(
    archive: Archive,
    span: Span = ALL_TIME,
    pins: Sequence[Note] = (),
    advance: Callable[[int], None] = lambda _: None,
    deep: EventChecks | None = None,
    workers: int | None = 1,
) -> Report:
    report = archive.report
    # 1. Each pin is part of the archive's history.
    pinned: dict[Partition, list[int]] = defaultdict(list)
    for pin in (Pin(archive, note) for note in pins):
        if (sequence := pin.check()) is not None:
            pinned[pin.partition].append(sequence)
    # 2. Manifests are signed, locked and linked, and account for every offset.
    chain = (entry for p in archive.partitions() for entry in archive.manifests_of(p, span, pinned[p]))
    # 3. Segments and schemas are the bytes that were signed, and give the same links and tree.
    if deep:
        checked = ((entry, fetch_sealed(archive.store, archive.retention, entry)) for entry in chain)
    else:
        work = partial(_check_segments, archive.store, archive.retention)
        done = run_jobs(
            work, _jobs(chain), _records, workers=workers, parallel_from_records=PARALLEL_FROM_RECORDS
        )
        checked = (pair for job, results in done for pair in zip(job, results, strict=True))
    for entry, fetched in checked:
        archive.add_to_report(entry.manifest, fetched)
        archive.schemas(entry.manifest)
        if deep:
            deep.read(entry.manifest, fetched.data)
        advance(entry.manifest.record_count)
    # 4. There was something to check, and every partition is covered to the end of the range.
    if report.manifests:
        report.add(check_coverage(archive, span.until))
    else:
        report.add([Finding("nothing", "Nothing was checked: no valid manifest is in the range.")])
    # 5. With --deep, streams have no holes and events are signed as the auditor's policy says.
    if deep:
        deep.finish()
    report.newest_sealed_at = max((head.sealed_at for head in archive.last_manifests.values()), default=None)
    report.unchecked += _unchecked(archive, pinned)
    return report


def _jobs(chain: Iterator[ChainEntry]) -> Iterator[list[ChainEntry]]:
    job: list[ChainEntry] = []
    for entry in chain:
        job.append(entry)
        if len(job) == JOB_MANIFESTS or _records(job) >= JOB_RECORDS:
            yield job
            job = []
    yield job


def _records(job: list[ChainEntry]) -> int:
    return sum(entry.manifest.record_count for entry in job)


def _check_segments(store: Store, retention: Retention, job: list[ChainEntry]) -> list[Fetched]:
    """Runs in a worker. A segment that verified comes back as empty bytes, to save copying it."""
    checks = (fetch_sealed(store, retention, entry) for entry in job)
    return [replace(fetched, data=fetched.data and b"") for fetched in checks]


def _unchecked(archive: Archive, pinned: dict[Partition, list[int]]) -> list[str]:
    unchecked = []
    unpinned = [partition for partition in archive.heads if not pinned[partition]]
    if len(unpinned) == len(archive.heads):
        unchecked.append(
            "With no pin the tail is unproven: the newest manifests could have been removed. Keep "
            "`sealtrail checkpoint`'s output elsewhere and pass it with --pin."
        )
    elif unpinned:
        unchecked.append(f"With no pin the tail is unproven in {', '.join(map(str, unpinned))}.")
    if any(pinned.values()):
        unchecked.append("Whatever was sealed after the pins rests on the sealer's key alone.")
    if not archive.store.has_locks:
        unchecked.append("A folder has no locks, older versions or delete markers to check.")
    if archive.retention.days is None:
        unchecked.append("Retention is taken on the sealer's word. Give yours with --retain-days.")
    return unchecked
