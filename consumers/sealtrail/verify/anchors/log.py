"""Reads the whole anchor log, and finds by when trusted notaries had dated each anchor."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from sealtrail.archive import History, Stored
from sealtrail.archive.anchors import AnchorLog, Attestation
from sealtrail.archive.winners import Slot
from sealtrail.base.times import format_time
from sealtrail.chain.anchor import Attested, SignedAnchor
from sealtrail.chain.manifest import Previous
from sealtrail.chain.note import Note
from sealtrail.notaries.trust import AnchorTrust, Times, earliest
from sealtrail.reader import Archive, Finding

PARALLEL_READS = 8
# The oldest anchor left is this much short of its retention at most: a period, and a day of lifecycle rules.
EXPIRY_MARGIN = timedelta(days=2)


@dataclass(frozen=True)
class Entry:
    """What is kept of an anchor once its leaves have been read."""

    sequence: int
    size: int
    note: Note
    dates: Previous
    continues: bool  # its tree grows the previous entry's, so that what dates it dates that one too


class LogReader:
    def __init__(self, archive: Archive, trust: AnchorTrust) -> None:
        self.log = AnchorLog(archive.store, archive.keyring)
        self.entries: list[Entry] = []
        self.origin: str | None = None
        self._archive, self._trust, self._report = archive, trust, archive.report
        self._last: SignedAnchor | None = None
        self._gaps: list[tuple[int, int, Previous | None]] = []  # first missing, entry after, their dates
        self._attestations: dict[int, list[Attestation]] = defaultdict(list)
        self._times: dict[int, Times] = {}

    @property
    def lacks_start(self) -> bool:
        return bool(self.entries and self.entries[0].sequence)

    def anchors(self) -> Iterator[SignedAnchor]:
        """Yields each winner. What is wrong on the way goes into the report."""
        for attestation in self.log.attestations():
            self._attestations[attestation.sequence].append(attestation)
        for slot in self._slots():
            last = self._last
            adjacent = last if last and last.sequence + 1 == slot.sequence else None
            winner = slot.winner(adjacent) or slot.winner()
            self._check_versions(slot, winner)
            if winner is None:
                continue
            anchor, expected = winner.anchor, last.sequence + 1 if last else 0
            dates = Previous(winner.sha256, anchor.sealed_at, anchor.retain_until)
            self.origin = self.origin or anchor.origin
            if slot.sequence > expected:
                self._gaps.append((expected, len(self.entries), anchor.previous))
            continues = anchor.origin == self.origin and bool(
                adjacent and anchor.previous == self.entries[-1].dates and anchor.start.tree == adjacent.end
            )
            if anchor.origin != self.origin or (adjacent and not continues):
                message = "It is signed, but does not continue the anchor before it."
                self._report.add([Finding("chain-broken", message, slot.history.key)])
            self.entries.append(Entry(slot.sequence, winner.end.size, winner.note, dates, continues))
            self._last = winner
            yield winner

    def attested(self, first: int, last: int) -> dict[int, Attested | None]:
        """For the entries at these indexes and between. It reads on only until the last one is dated."""
        times = self._times_of(last)
        for index in range(last + 1, len(self.entries)):
            if self._trust.attested(times) or not self.entries[index].continues:
                break
            times = earliest(times, self._times_of(index))
        found = {}
        for index in range(last, first - 1, -1):
            times = earliest(times, self._times_of(index))
            found[index] = self._trust.attested(times)
            times = times if self.entries[index].continues else {}
        return found

    def dates_of(self, index: int) -> Previous:
        """The entry's dates, for judging expiry. A notary's time overrules an earlier one of the sealer's."""
        dates, attested = self.entries[index].dates, self.attested(index, index)[index]
        sealed_at = max(dates.sealed_at, attested.at) if attested else dates.sealed_at
        return Previous(dates.sha256, sealed_at, dates.retain_until)

    def check_gaps(self) -> None:
        """Missing anchors could hide a second leaf, so the sealer's own dates cannot excuse them."""
        retention = self._archive.retention
        for first, index, dates in self._gaps:
            key, last = self.log.key(first), self.entries[index].sequence - 1
            what = "It is missing" + f", and so are all anchors up to number {last}" * (last > first)
            finding = retention.absence("object-missing", what, key, None, dates, str(last))
            if finding.level == "note":
                attested, kept = self.attested(index, index)[index], timedelta(days=retention.days or 0)
                if attested is None or retention.now + EXPIRY_MARGIN < attested.at + kept:
                    message = f"{what}. No notary that you trust shows that its retention has ended."
                    finding = Finding("retention-unknown", message, key, evidence=str(last))
            self._report.add([finding])

    def _slots(self) -> Iterator[Slot[SignedAnchor]]:
        numbered = ((n, history) for n, history in self.log.histories(0) if n is not None)
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            while batch := list(islice(numbered, PARALLEL_READS)):
                yield from pool.map(lambda listed: self.log.read(*listed), batch)

    def _check_versions(self, slot: Slot[SignedAnchor], winner: SignedAnchor | None) -> None:
        for candidate in slot.candidates:
            if winner is None or candidate.identity != winner.sha256:
                fault = candidate.fault or "it is signed, but is not the one that the log follows"
                message = f"A version at this key is not a valid anchor: {fault}."
                self._report.add(
                    [Finding("foreign-version", message, slot.history.key, evidence=candidate.identity)]
                )
        if winner:
            dates = Previous(winner.sha256, winner.anchor.sealed_at, winner.retain_until)
            copies = [one.stored for one in slot.candidates if one.stored and one.identity == winner.sha256]
            self._check_kept(slot.history, copies, dates)

    def _check_kept(self, history: History, copies: list[Stored], dates: Previous) -> None:
        retention, until = self._archive.retention, dates.retain_until
        self._report.add(retention.markers(history, None, dates))
        if retention.has_locks and retention.now < until and not any(_locked(one, until) for one in copies):
            message = f"It has no COMPLIANCE lock until {format_time(until)}, as its anchor says."
            self._report.add([Finding("lock-absent", message, history.key)])

    def _times_of(self, index: int) -> Times:
        if index not in self._times:
            entry = self.entries[index]
            self._times[index] = earliest(
                *(self._read(one, entry) for one in self._attestations[entry.sequence])
            )
        return self._times[index]

    def _read(self, attestation: Attestation, entry: Entry) -> Times:
        """One by a notary that the auditor does not trust is passed over: it may be for other auditors."""
        history = attestation.history
        if (stored := self.log.fetch(attestation)) is None:
            if history.versions:
                self._report.add(
                    [Finding("object-altered", "It lacks the SHA-256 in its name.", history.key)]
                )
            return {}
        for version in history.versions if len(history.versions) > 1 else ():
            other = self.log.store.get(history.key, version) if version.size == len(stored.data) else None
            if other is None or other.data != stored.data:
                message = "Another version, with other bytes, is at this key."
                self._report.add([Finding("foreign-version", message, history.key, evidence=version.id)])
        if times := self._trust.read(attestation.kind, stored.data, entry.note.text):
            self._check_kept(history, [stored], entry.dates)
        return times


def _locked(stored: Stored, until: datetime) -> bool:
    return stored.locked_until is not None and stored.locked_until >= until
