"""Lengthens the locks of what a case holds. Nobody can undo a COMPLIANCE lock, so it is planned first."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from sealtrail.archive import History, Manifests, history_of
from sealtrail.archive.s3 import Locks, S3Store
from sealtrail.base.partition import Partition
from sealtrail.chain.keys import Keyring
from sealtrail.holds.content import HeldContent
from sealtrail.holds.objects import HeldRange, PartitionPool, held_objects, held_range
from sealtrail.holds.register import Hold


@dataclass
class Totals:
    """Counts the object versions whose locks end before the new date."""

    versions: int = 0
    size: int = 0
    first_unlocks: datetime | None = None


class RetentionExtension:
    def __init__(self, store: S3Store, keyring: Keyring, holds: Collection[Hold], until: datetime) -> None:
        self._store, self._locks, self._pool = store, Locks(store), PartitionPool(store, keyring)
        self._holds, self._until = holds, until
        self._planned_to: dict[Partition, int] = {}

    def plan(self, advance: Callable[[int], None]) -> Totals:
        return self._visit_objects(advance, extend=False)

    def apply(self, advance: Callable[[int], None]) -> Totals:
        """Extends the locks that `plan` counted, and none of what was sealed since."""
        return self._visit_objects(advance, extend=True)

    def _visit_objects(self, advance: Callable[[int], None], *, extend: bool) -> Totals:
        totals, counting, schema_keys = Totals(), threading.Lock(), set[str]()
        content, held = HeldContent(self._store), dict[Partition, list[HeldRange]]()

        def visit(history: History, locks: Locks = self._locks) -> None:
            for version in history.versions:
                unlocks = locks.locked_until(history.key, version)
                if unlocks and unlocks >= self._until:
                    continue
                if extend:
                    locks.extend(history.key, version, self._until)
                with counting:
                    totals.versions += 1
                    totals.size += version.size
                    totals.first_unlocks = min(filter(None, (totals.first_unlocks, unlocks)), default=None)
                    advance(1)

        def visit_partition(chain: Manifests, newest: int) -> None:
            newest = self._planned_to.setdefault(chain.partition, -1 if extend else newest)
            ranges = held[chain.partition] = [held_range(chain, newest, hold.span) for hold in self._holds]
            for _, objects in self._pool.until_stopped(held_objects(chain, ranges)):
                for locks, history in content.objects(objects.content):
                    visit(history, locks)
                for history in (*objects.segments, objects.manifest):
                    visit(history)
                schema_keys.update(objects.schema_keys)

        self._pool.for_each_partition(visit_partition)
        for key in sorted(schema_keys | content.excision_keys(held)):
            visit(history_of(self._store, key))
        return totals
