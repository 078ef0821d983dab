"""Holds the dates that manifests claim against the store's own clock. This needs no anchor."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256

from sealtrail.base.partition import Partition
from sealtrail.base.times import format_time, from_ms
from sealtrail.chain.manifest import Manifest
from sealtrail.reader import ChainEntry, Finding

# A sealer dates a manifest as it writes it, also after an outage. This leaves room for any wrong time zone.
MAX_WRITE_DELAY = timedelta(days=1)
MAX_GRACE = timedelta(hours=1)  # the most that sealer.grace_seconds can be


def due_at(manifest: Manifest) -> datetime:
    """When it was sealed or, if that is earlier, when a running sealer would have sealed its oldest part.

    `sealed_at` alone would let a forger date last year's events honestly, as if a sealer had been down.
    """
    oldest = manifest.period.start
    if manifest.record_times:
        oldest = min(oldest, from_ms(manifest.record_times.least_ms))
    return min(manifest.sealed_at, oldest + timedelta(seconds=manifest.period_seconds) + MAX_GRACE)


@dataclass
class Delays:
    """Gathers everything that was late in one way, for one finding."""

    count: int = 0
    longest: tuple[datetime, datetime] | None = None  # when it was due, and when it came
    _newest: dict[Partition | str, str] = field(default_factory=dict)

    def add(self, partition: Partition | None, digest: str, due: datetime, came: datetime) -> None:
        """Add a partition's manifests in order. An excision has no partition."""
        self.count += 1
        self._newest[partition or digest] = digest
        if self.longest is None or came - due > self.longest[1] - self.longest[0]:
            self.longest = due, came

    def findings(self, kind: str, message: str, evidence: str = "") -> list[Finding]:
        """`message` may hold {count}, {due} and {came}.

        By default the id rests on each partition's newest late manifest, whose hash fixes all before it. So
        an acceptance lasts while the archive grows, and covers no other history.
        """
        if self.longest is None:
            return []
        due, came = map(format_time, self.longest)
        evidence = evidence or sha256(" ".join(sorted(self._newest.values())).encode()).hexdigest()
        return [Finding(kind, message.format(count=f"{self.count:,}", due=due, came=came), evidence=evidence)]


class DateChecks:
    def __init__(self) -> None:
        self._written, self._sealed = Delays(), Delays()

    def add_sealed(self, entry: ChainEntry) -> None:
        manifest, digest = entry.manifest, entry.signed.sha256
        if manifest.sealed_at - (due := due_at(manifest)) > MAX_WRITE_DELAY:
            self._sealed.add(manifest.partition, digest, due, manifest.sealed_at)

    def add_stored(self, entry: ChainEntry) -> None:
        if entry.written_at:
            manifest = entry.manifest
            self.add_written(manifest.partition, entry.signed.sha256, manifest.sealed_at, entry.written_at)

    def add_written(
        self, partition: Partition, digest: str, sealed_at: datetime, written_at: datetime
    ) -> None:
        if written_at - sealed_at > MAX_WRITE_DELAY:
            self._written.add(partition, digest, sealed_at, written_at)

    def findings(self) -> list[Finding]:
        return self._written.findings(
            "written-late",
            "Manifests that reached this bucket over a day after their own date: {count}. One is dated {due} "
            "and was written at {came}. Either the bucket is a copy, or its history was made up afterwards.",
        ) + self._sealed.findings(
            "sealed-late",
            "Manifests that were sealed over a day late, as after an outage: {count}. One was due at {due} "
            "and was sealed at {came}. Until then nothing protected its records.",
        )
