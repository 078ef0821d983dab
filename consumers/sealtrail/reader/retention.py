"""Whether an object may be gone by now, and whether it is locked as it should be."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from sealtrail.archive import History, Stored
from sealtrail.base.partition import Partition
from sealtrail.base.times import format_time
from sealtrail.chain.manifest import Manifest, Previous
from sealtrail.reader.findings import Finding


@dataclass(frozen=True)
class Retention:
    now: datetime
    days: int | None  # from the auditor, because the operator chose the dates in the manifests
    has_locks: bool

    def absence(
        self,
        kind: str,
        what: str,
        key: str,
        partition: Partition | None,
        of: Manifest | Previous | None,
        evidence: str = "",
    ) -> Finding:
        """The finding for a missing or hidden object. The dates in `of` tell whether it has expired."""
        if of is None or self.now < of.retain_until or (self.days and self.now < self._owed_until(of)):
            return Finding(kind, f"{what}.", key, partition, evidence=evidence)
        if self.days is None:
            message = (
                "Objects are gone whose retention has ended, by the sealer's word. Give the period that you "
                "expect with --retain-days."
            )
            return Finding("retention-unknown", message, partition=partition)
        return Finding("expired", "Objects past their retention are gone or hidden.", partition=partition)

    def markers(
        self, history: History, partition: Partition | None, of: Manifest | Previous | None
    ) -> Iterator[Finding]:
        what = "A delete marker hides it" if history.hidden else "A delete marker once hid it"
        for marker in history.delete_markers:
            yield self.absence("object-hidden", what, history.key, partition, of, marker)

    def locks(self, copies: Iterable[Stored], key: str, of: Manifest) -> Iterator[Finding]:
        """`copies` are the versions with the right bytes. One good lock is enough."""
        locked_until = max((copy.locked_until for copy in copies if copy.locked_until), default=None)
        if (
            self.has_locks
            and self.now < of.retain_until
            and (locked_until is None or locked_until < of.retain_until)
        ):
            message = f"It has no COMPLIANCE lock until {format_time(of.retain_until)}, as its manifest says."
            yield Finding("lock-absent", message, key, of.partition)
        elif self.days and max(locked_until or of.retain_until, of.retain_until, self.now) < self._owed_until(
            of
        ):
            given = (of.retain_until - of.sealed_at).days
            message = f"Objects were locked for {given} days, not the {self.days} expected."
            yield Finding("retention-short", message, partition=of.partition, evidence=message)

    def _owed_until(self, of: Manifest | Previous) -> datetime:
        return of.sealed_at + timedelta(days=self.days or 0)
