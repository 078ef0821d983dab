"""The whole verification. docs/verifying.md numbers its checks alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from sealtrail.auditor.coverage import check_coverage
from sealtrail.auditor.deep import Inspection
from sealtrail.auditor.findings import Finding, Report
from sealtrail.auditor.pins import Pin
from sealtrail.auditor.reader import ALL_TIME, Archive, Span
from sealtrail.chain.names import Partition
from sealtrail.chain.note import Note


def verify(
    archive: Archive,
    span: Span = ALL_TIME,
    pins: Sequence[Note] = (),
    advance: Callable[[int], None] = lambda _: None,
    deep: Inspection | None = None,
) -> Report:
    report = archive.report
    # 1. Each pin is part of the archive's history.
    pinned: dict[Partition, list[int]] = defaultdict(list)
    for pin in (Pin(archive, note) for note in pins):
        if (sequence := pin.check()) is not None:
            pinned[pin.partition].append(sequence)
    for partition in archive.partitions():
        # 2. Manifests are signed, locked and linked, and account for every offset.
        for sealed in archive.manifests_of(partition, span, pinned[partition]):
            # 3. Segments and schemas are the bytes that were signed, and give the same links and tree.
            verified = archive.segment(sealed).data
            archive.schemas(sealed.manifest)
            if deep:
                deep.read(sealed.manifest, verified)
            advance(sealed.manifest.record_count)
    # 4. There was something to check, and every partition is covered to the end of the range.
    if report.manifests:
        report.add(check_coverage(archive, span.until))
    else:
        report.add([Finding("nothing", "Nothing was checked: no valid manifest is in the range.")])
    # 5. With --deep, streams have no holes and events are signed as the auditor's policy says.
    if deep:
        deep.finish()
    report.newest_sealed_at = max((h.manifest.sealed_at for h in archive.heads.values() if h), default=None)
    report.unchecked += _unchecked(archive, pinned)
    return report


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
