"""Whether every partition's manifests reach the end of the range."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sealtrail.base.partition import Partition
from sealtrail.base.times import format_time
from sealtrail.chain import names
from sealtrail.chain.manifest import Manifest, period_at
from sealtrail.reader.archive import Archive
from sealtrail.reader.findings import Finding


def check_coverage(archive: Archive, until: datetime | None) -> Iterator[Finding]:
    heads = archive.last_manifests
    if not heads:
        return
    newest = max(heads.values(), key=lambda head: head.covered_until)
    open_period = period_at(archive.retention.now, newest.period_seconds)
    needed = until or newest.covered_until - timedelta(seconds=newest.period_seconds)
    for partition in _expected(list(heads.values())):
        head = heads.get(partition)
        if until is None and (head is None or head.covered_until < needed):
            # A sealer may have moved on between finding this head and finding the newest. Look again.
            again = archive.chain(partition).head()
            if again and again.manifest.covered_until >= needed:
                archive.report.unchecked.append(f"What was sealed in {partition} while this ran.")
                continue
        folder = names.manifest_folder(partition)
        if head is None:
            yield Finding("uncovered", "The partition has no valid manifest.", folder, partition)
        elif head.covered_until < needed:
            if until and open_period.start <= head.covered_until and until <= open_period.end:
                yield Finding("open-period", "The range ends in a period that is still open.")
            else:
                reach = (
                    f"from {format_time(head.covered_until)} to {format_time(until or newest.covered_until)}"
                )
                yield Finding(
                    "uncovered", f"No manifest covers the time {reach}.", folder, partition, None, reach
                )


def _expected(heads: list[Manifest]) -> Iterator[Partition]:
    """The partitions that there should be, by each topic's newest manifest."""
    counts = {topic: 1 for head in heads for topic in head.topics}
    for head in sorted(heads, key=lambda head: head.sealed_at):
        counts[head.log.topic] = head.partition_count
    for topic, count in sorted(counts.items()):
        yield from (Partition(topic, number) for number in range(count))
