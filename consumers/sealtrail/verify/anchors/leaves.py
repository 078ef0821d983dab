"""Matches the manifests that were verified with the leaves of the anchor log."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import from_ns, to_ns
from sealtrail.chain import names
from sealtrail.chain.anchor import Leaf
from sealtrail.chain.excision import EXCISIONS
from sealtrail.reader import Archive, ChainEntry, Finding
from sealtrail.verify.anchors.log import LogReader
from sealtrail.verify.dates import due_at

NO_ANCHOR = -1


class Claim(NamedTuple):
    """A verified manifest."""

    partition: Partition
    sequence: int
    sha256: str
    due_at: datetime
    sealed_at: datetime
    written_at: datetime
    anchor: int  # the index of the entry that holds its leaf


class _Columns:
    """One partition's claims, in 72 bytes each: years of many partitions are millions."""

    def __init__(self) -> None:
        self.sequences, self.anchors, self.times_us = array("q"), array("q"), array("q")
        self.hashes = bytearray()

    def sha256(self, at: int) -> str:
        return self.hashes[32 * at : 32 * at + 32].hex()


class Leaves:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._columns: dict[Partition, _Columns] = defaultdict(_Columns)
        self.excisions: dict[str, int] = {}  # by hash, the index of its first anchor
        self.first: dict[Partition, Leaf] = {}
        self._last: dict[Partition, tuple[Leaf, int]] = {}
        self._after_range: dict[Partition, Leaf] = {}

    def add_claim(self, entry: ChainEntry) -> None:
        manifest, columns = entry.manifest, self._columns[entry.manifest.partition]
        times = (due_at(manifest), manifest.sealed_at, entry.written_at or manifest.sealed_at)
        columns.sequences.append(manifest.sequence)
        columns.anchors.append(NO_ANCHOR)
        columns.times_us.extend(to_ns(moment) // 1000 for moment in times)
        columns.hashes += bytes.fromhex(entry.signed.sha256)

    def claims(self) -> Iterator[Claim]:
        for partition, columns in self._columns.items():
            for at, sequence in enumerate(columns.sequences):
                due, sealed, written = (from_ns(us * 1000) for us in columns.times_us[3 * at : 3 * at + 3])
                yield Claim(
                    partition, sequence, columns.sha256(at), due, sealed, written, columns.anchors[at]
                )

    def add_leaf(self, leaf: Leaf, index: int) -> None:
        if (partition := leaf.partition) is None:
            self.excisions.setdefault(leaf.sha256, index)
            return
        # Witnesses see only that the log grows. This is what keeps two histories out of one log.
        if partition in self._last and leaf.sequence <= self._last[partition][0].sequence:
            self._conflict(leaf, "The anchor log has a second leaf for it, or has its leaves out of order")
            return
        self.first.setdefault(partition, leaf)
        self._last[partition] = leaf, index
        if (columns := self._columns.get(partition)) is None:
            return
        at = bisect_left(columns.sequences, leaf.sequence)
        if at == len(columns.sequences):
            self._after_range.setdefault(partition, leaf)
        elif columns.sequences[at] == leaf.sequence:
            if columns.sha256(at) == leaf.sha256:
                columns.anchors[at] = index
            else:
                self._rewritten(leaf)

    def check_ends(self, log: LogReader) -> None:
        """Finds a cut tail and a dropped partition, and manifests that were rewritten to leave the range."""
        for partition, (last, index) in self._last.items():
            chain = self._archive.chain(partition)
            for leaf in {self.first[partition], self._after_range.get(partition, last), last}:
                winner = chain.before(leaf.sequence + 1)
                if winner and winner.sha256 != leaf.sha256:
                    self._rewritten(leaf)
                head = self._archive.heads.get(partition)
                if winner is None and leaf == last and (head is None or head.sequence < last.sequence):
                    what = "It was anchored and is missing: the partition's tail, or all of it, was removed"
                    self._missing(what, names.manifest_key(partition, last.sequence), partition, log, index)

    def check_excisions(self, present: set[str], log: LogReader) -> None:
        for digest, index in self.excisions.items():
            if digest not in present:
                self._missing("It was anchored and is missing", f"{EXCISIONS}{digest}.json", None, log, index)

    def _missing(self, what: str, key: str, partition: Partition | None, log: LogReader, index: int) -> None:
        archive = self._archive
        archive.report.add(
            [archive.retention.absence("object-missing", what, key, partition, log.dates_of(index))]
        )

    def _rewritten(self, leaf: Leaf) -> None:
        self._conflict(leaf, "It is not the manifest that was anchored: its history was rewritten")

    def _conflict(self, leaf: Leaf, what: str) -> None:
        key = names.manifest_key(leaf.partition, leaf.sequence) if leaf.partition else None
        self._archive.report.add(
            [Finding("anchor-conflict", f"{what}.", key, leaf.partition, None, leaf.sha256)]
        )
