"""Brings S3's legal-hold flags in line with the register.

A version has one flag, however many cases hold it, so the register is written first and the flags follow.
"""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from sealtrail.archive.locks import Locks
from sealtrail.archive.manifests import Manifests
from sealtrail.archive.s3 import S3Store
from sealtrail.archive.store import History, Version, history_of
from sealtrail.chain import names
from sealtrail.chain.keys import Keyring
from sealtrail.errors import SealtrailError
from sealtrail.holds.cover import HeldRange, cover_of, covered
from sealtrail.holds.partitions import Sweep
from sealtrail.holds.register import Hold, HoldRegister


class HoldApplier:
    """One run of work. `changed` counts the versions that it has flagged or lifted."""

    def __init__(
        self, store: S3Store, keyring: Keyring, advance: Callable[[int], None] = lambda _: None
    ) -> None:
        self.register = HoldRegister(store)
        self.changed = Counter[str]()
        self._store, self._locks, self._sweep = store, Locks(store), Sweep(store, keyring)
        self._advance, self._counting = advance, threading.Lock()

    def apply(self, *, in_full: Collection[str] = ()) -> None:
        """Flag what the holds in force cover. It never lifts, so it needs no permission to.

        The holds whose ids are `in_full` are gone through whole, the others from their newest flag on.
        """
        if not (holds := self.register.active()):
            return
        for hold in holds:
            if not self._is_flagged(entry := history_of(self._store, hold.key)):
                self._hold(entry)
        self._sweep.run(partial(self._apply_to, in_full=in_full, schemas_done=set()))

    def lift(self, released: Collection[Hold]) -> None:
        """Lift what only these holds covered. They are already released in the register."""
        before = {hold.id for hold in self.register.active()}
        try:
            self._lift_all(released)
        except BaseException:
            with suppress(SealtrailError):
                self._restore(before)
            raise
        self._restore(before)

    def _restore(self, before: set[str]) -> None:
        """Another officer may have flagged an object between our look at the register and our lifting."""
        if placed_meanwhile := {hold.id for hold in self.register.active()} - before:
            self.apply(in_full=placed_meanwhile)

    def _apply_to(
        self, chain: Manifests, newest: int, in_full: Collection[str], schemas_done: set[str]
    ) -> None:
        # Read after the head was found: a hold placed later flags these manifests itself.
        covers = [(hold, cover_of(chain, newest, hold.span)) for hold in self.register.active()]
        due = [cover if hold.id in in_full else self._unflagged_end(chain, cover) for hold, cover in covers]
        # Oldest first, and each manifest last, so that its flag vouches for all before it.
        for _, objects in self._sweep.until_stopped(covered(chain, due)):
            for key in objects.schema_keys:
                if key not in schemas_done:
                    self._hold(history_of(self._store, key))
                    schemas_done.add(key)
            self._hold(*objects.segments, objects.manifest)

    def _unflagged_end(self, chain: Manifests, cover: HeldRange) -> HeldRange:
        for sequence in self._sweep.until_stopped(reversed(cover.manifests)):
            if self._is_flagged(history_of(self._store, names.manifest_key(chain.partition, sequence))):
                return HeldRange(cover.whole, range(sequence + 1, cover.manifests.stop))
        return cover

    def _lift_all(self, released: Collection[Hold]) -> None:
        schemas, still_needed = set[str](), set[str]()
        self._sweep.run(partial(self._lift_from, released=released, schemas=schemas))
        if schemas:  # a day's partitions share them
            self._sweep.run(partial(self._find_held_schemas, schemas=still_needed))
        for key in [*sorted(schemas - still_needed), *(hold.key for hold in released)]:
            self._lift(history_of(self._store, key))

    def _lift_from(
        self, chain: Manifests, newest: int, released: Collection[Hold], schemas: set[str]
    ) -> None:
        known: dict[str, HeldRange] = {}
        covers = [cover_of(chain, newest, hold.span) for hold in released]
        for sequence, objects in self._sweep.until_stopped(covered(chain, covers)):
            holds = self.register.active()  # afresh each time: this can take hours
            known |= {hold.id: cover_of(chain, newest, hold.span) for hold in holds if hold.id not in known}
            if not any(sequence in known[hold.id].manifests for hold in holds):
                self._lift(objects.manifest)
            if not any(sequence in known[hold.id].whole for hold in holds):
                self._lift(*objects.segments)
            schemas.update(objects.schema_keys)

    def _find_held_schemas(self, chain: Manifests, newest: int, schemas: set[str]) -> None:
        covers = [cover_of(chain, newest, hold.span) for hold in self.register.active()]
        for _, objects in self._sweep.until_stopped(covered(chain, covers)):
            schemas.update(objects.schema_keys)

    def _is_flagged(self, history: History) -> bool:
        return bool(history.versions) and self._locks.is_held(history.key, history.versions[0])

    def _hold(self, *histories: History) -> None:
        self._change("held", self._locks.hold, histories)

    def _lift(self, *histories: History) -> None:
        self._change("lifted", self._locks.lift, histories)

    def _change(
        self, name: str, change: Callable[[str, Version], None], histories: Iterable[History]
    ) -> None:
        for history in histories:
            for version in reversed(history.versions):
                change(history.key, version)
                with self._counting:
                    self.changed[name] += 1
                    self._advance(1)
