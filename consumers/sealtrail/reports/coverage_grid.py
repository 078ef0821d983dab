"""Works out the report's grid: for each partition and hour, whether it is sealed, empty or missing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import Span
from sealtrail.chain import names
from sealtrail.chain.manifest import Manifest
from sealtrail.reader import Archive, Finding

HOUR = timedelta(hours=1)
MAX_COLUMNS = 31 * 24  # past a month, a column is several hours


class State(IntEnum):
    """Of the states within one cell, the highest shows."""

    OUTSIDE = 0
    EMPTY = 1
    SEALED = 2
    PARTIAL = 3
    MISSING = 4
    DAMAGED = 5


class Stretch(NamedTuple):
    """Neighbouring cells in one state, which are drawn as one rectangle."""

    state: str
    column: int
    columns: int


@dataclass
class Locks:
    """The retention that the manifests state. Verification compares it with the objects' real locks."""

    least_days: int
    most_days: int
    first_ends: datetime
    last_ends: datetime


class CoverageGrid:
    def __init__(self, archive: Archive, span: Span, findings: list[Finding]) -> None:
        self.start, self.end = _window(archive, span)
        hours = math.ceil((self.end - self.start) / HOUR)
        self.cell = math.ceil(hours / MAX_COLUMNS) * HOUR
        self.columns = math.ceil((self.end - self.start) / self.cell)
        self.unproven_from = _unproven_from(archive, span)
        self.locks: Locks | None = None
        self._archive, self._span = archive, span
        by_partition = defaultdict(list)
        for finding in findings:
            if finding.partition:
                by_partition[finding.partition].append(finding)
        events = {p.topic for p, head in archive.last_manifests.items() if head.content == "events"}
        partitions = sorted({*archive.heads, *by_partition}, key=lambda p: (p.topic not in events, p))
        self.cells = {partition: self._row(partition, by_partition[partition]) for partition in partitions}

    def stretches(self, partition: Partition) -> Iterator[Stretch]:
        column = 0
        for state, cells in groupby(self.cells[partition]):
            yield Stretch(state.name.lower(), column, count := len(list(cells)))
            column += count

    def counts(self) -> Counter[str]:
        return Counter(state.name.lower() for row in self.cells.values() for state in row)

    def _row(self, partition: Partition, findings: list[Finding]) -> list[State]:
        cells = [State.OUTSIDE] * self.columns

        def paint(state: State, start: datetime, end: datetime) -> None:
            first = min((start - self.start) // self.cell, self.columns - (state >= State.MISSING))
            last = max(math.ceil((end - self.start) / self.cell), first + 1)
            for column in range(max(first, 0), min(last, self.columns)):
                cells[column] = max(cells[column], state)

        damaged = {finding.object for finding in findings if finding.level == "tampered"}
        gone = [key for key in damaged if key and names.parse_manifest_key(partition, key) is not None]
        last: Manifest | None = None
        for entry in (
            self._archive.manifests_of(partition, self._span) if partition in self._archive.heads else ()
        ):
            m = entry.manifest
            start = last.covered_until if last else self.start
            skipped = last.sequence + 1 < m.sequence if last else any(key < m.key for key in gone)
            if skipped or (start < m.period.start and m.sequence > 0):
                paint(State.MISSING, start, m.period.start)
            state = State.MISSING if m.restart else State.SEALED if m.segment else State.EMPTY
            if m.key in damaged or any(
                part and part.key in damaged for part in (m.segment, m.content_object)
            ):
                state = State.DAMAGED
            paint(state, m.period.start, m.covered_until)
            self._note_lock(m)
            last = m
        if last and (self._span.until is None or last.covered_until < self._span.until):
            column = (last.covered_until - self.start) // self.cell  # in which sealing has stopped
            if 0 <= column < self.columns and cells[column] in (State.EMPTY, State.SEALED):
                cells[column] = State.PARTIAL
        cut_short = any(finding.kind in ("uncovered", "pin-beyond") for finding in findings)
        if cut_short or any(last is None or key > last.key for key in gone):
            paint(State.MISSING, last.covered_until if last else self.start, self.end)
        return cells

    def _note_lock(self, manifest: Manifest) -> None:
        ends, days = manifest.retain_until, (manifest.retain_until - manifest.sealed_at).days
        was = self.locks or Locks(days, days, ends, ends)
        self.locks = Locks(
            min(was.least_days, days),
            max(was.most_days, days),
            min(was.first_ends, ends),
            max(was.last_ends, ends),
        )


def _unproven_from(archive: Archive, span: Span) -> datetime | None:
    """From when on the manifests do not prove the span complete, or None if they prove all of it.

    Later records may well be sealed. But `seal --once` vouches only for the time up to `sealer.grace_seconds`
    before it ran, and writes no second manifest in one period for a partition that has nothing new.
    An open span ends with the newest period that sealing has begun.
    """
    reached = archive.sealed_until()
    if reached is None:
        return None
    end = span.until or max(head.period.end for head in archive.last_manifests.values())
    return max(reached, span.since or reached) if reached < end else None


def _window(archive: Archive, span: Span) -> tuple[datetime, datetime]:
    """The time that the grid shows, from a whole hour on. Where the span is open, the archive bounds it."""
    heads = archive.last_manifests
    end = span.until or max((head.covered_until for head in heads.values()), default=archive.retention.now)
    start = span.since
    if start is None:
        slots = (archive.chain(partition).first(0, head.sequence + 1) for partition, head in heads.items())
        firsts = (slot.winner() for slot in slots if slot)
        start = min([end, *(first.manifest.period.start for first in firsts if first)])
    start = start.replace(minute=0, second=0, microsecond=0)
    return start, max(end, start + timedelta(seconds=1))
