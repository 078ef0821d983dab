"""Brings S3's legal-hold flags in line with the register.

A version has one flag, however many cases hold it, so the register is written first and the flags follow.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sealtrail.archive import History, Manifests, history_of
from sealtrail.archive.s3 import Locks, S3Store
from sealtrail.archive.store import OutageError
from sealtrail.base.partition import Partition
from sealtrail.chain import names
from sealtrail.chain.keys import Keyring
from sealtrail.errors import SealtrailError
from sealtrail.holds.content import HeldContent
from sealtrail.holds.objects import HeldRange, PartitionPool, held_objects, held_range
from sealtrail.holds.register import Hold, HoldRegister, Ruling
from sealtrail.holds.releases import register_of
from sealtrail.officers import Officers
from sealtrail.reader import Archive

log = logging.getLogger(__name__)


class HoldApplier:
    """Make one for each round of work. It counts the object versions that it has `flagged` and `lifted`."""

    def __init__(
        self,
        store: S3Store,
        keyring: Keyring,
        register: HoldRegister,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.register = register
        self.flagged = self.lifted = 0
        self._store, self._locks, self._pool = store, Locks(store), PartitionPool(store, keyring)
        self.advance, self._counting = advance, threading.Lock()
        self._content = HeldContent(store)

    def apply(self, *, from_start: Collection[str] = ()) -> None:
        """Flag what the holds in force cover. It never lifts, so it needs no permission to.

        It flags each hold's objects after the newest one that has a flag, or all for the ids in `from_start`.
        """
        if not (holds := self._to_flag()):
            return
        for hold in holds:
            if not self._is_flagged(entry := history_of(self._store, hold.key)):
                self._hold(entry)
        ranges: dict[Partition, list[HeldRange]] = {}
        work = partial(self._apply_to, from_start=from_start, schemas_done=set(), found=ranges)
        self._pool.for_each_partition(work)
        # An excision can come long after its manifests were flagged, so each round looks at all of them.
        for key in sorted(self._content.excision_keys(ranges)):
            if not self._is_flagged(excision := history_of(self._store, key)):
                self._hold(excision)

    def lift(self, released: Collection[Hold]) -> None:
        """Lift what only these holds covered. They are already released in the register."""
        before = {hold.id for hold in self.register.active()}
        try:
            self._lift_all(released)
        except BaseException:
            with suppress(SealtrailError):
                self._flag_holds_placed_meanwhile(before)
            raise
        self._flag_holds_placed_meanwhile(before)

    def _to_flag(self) -> list[Hold]:
        """A release's act is sealed later, and nobody would lift the flags that were put back meanwhile."""
        return [hold for hold in self.register.active() if not hold.release_is_open]

    def _flag_holds_placed_meanwhile(self, before: set[str]) -> None:
        """Another officer may have flagged an object after this read the register, and before it lifted."""
        if placed_meanwhile := {hold.id for hold in self.register.active()} - before:
            self.apply(from_start=placed_meanwhile)

    def _apply_to(
        self,
        chain: Manifests,
        newest: int,
        from_start: Collection[str],
        schemas_done: set[str],
        found: dict[Partition, list[HeldRange]],
    ) -> None:
        # The register is read after `newest` was found. Whoever places a later hold flags these objects.
        ranges = {hold.id: held_range(chain, newest, hold.span) for hold in self._to_flag()}
        found[chain.partition] = list(ranges.values())
        due = [held if id in from_start else self._unflagged_end(chain, held) for id, held in ranges.items()]
        # A manifest is flagged after its contents and all older manifests. `_unflagged_end` relies on that.
        for _, objects in self._pool.until_stopped(held_objects(chain, due)):
            for key in objects.schema_keys:
                if key not in schemas_done:
                    self._hold(history_of(self._store, key))
                    schemas_done.add(key)
            for locks, content in self._content.objects(objects.content):
                self._set_flags([content], locks, on=True)
            self._hold(*objects.segments, objects.manifest)

    def _unflagged_end(self, chain: Manifests, held: HeldRange) -> HeldRange:
        for sequence in self._pool.until_stopped(reversed(held.manifests)):
            if self._is_flagged(history_of(self._store, names.manifest_key(chain.partition, sequence))):
                return HeldRange(held.whole, range(sequence + 1, held.manifests.stop))
        return held

    def _lift_all(self, released: Collection[Hold]) -> None:
        schemas, still_needed = set[str](), set[str]()
        freed: dict[Partition, list[HeldRange]] = {}
        kept: dict[Partition, list[HeldRange]] = {}
        self._pool.for_each_partition(
            partial(self._lift_from, released=released, schemas=schemas, found=freed)
        )
        # Partitions share schema objects and excisions, so another hold may still need one.
        if shared := schemas | self._content.excision_keys(freed):
            self._pool.for_each_partition(partial(self._find_held_schemas, schemas=still_needed, found=kept))
            shared -= still_needed | self._content.excision_keys(kept)
        for key in [*sorted(shared), *(hold.key for hold in released)]:
            self._lift(history_of(self._store, key))

    def _lift_from(
        self,
        chain: Manifests,
        newest: int,
        released: Collection[Hold],
        schemas: set[str],
        found: dict[Partition, list[HeldRange]],
    ) -> None:
        known: dict[str, HeldRange] = {}
        ranges = found[chain.partition] = [held_range(chain, newest, hold.span) for hold in released]
        for sequence, objects in self._pool.until_stopped(held_objects(chain, ranges)):
            holds = self.register.active()  # read again for each manifest, as lifting can take hours
            known |= {hold.id: held_range(chain, newest, hold.span) for hold in holds if hold.id not in known}
            if not any(sequence in known[hold.id].manifests for hold in holds):
                self._lift(objects.manifest)
            if not any(sequence in known[hold.id].whole for hold in holds):
                self._lift(*objects.segments)
                for locks, content in self._content.objects(objects.content):
                    self._set_flags([content], locks, on=False)
            schemas.update(objects.schema_keys)

    def _find_held_schemas(
        self, chain: Manifests, newest: int, schemas: set[str], found: dict[Partition, list[HeldRange]]
    ) -> None:
        ranges = [held_range(chain, newest, hold.span) for hold in self.register.active()]
        found[chain.partition] = ranges
        for _, objects in self._pool.until_stopped(held_objects(chain, ranges)):
            schemas.update(objects.schema_keys)

    def _is_flagged(self, history: History) -> bool:
        return bool(history.versions) and self._locks.is_held(history.key, history.versions[0])

    def _hold(self, *histories: History) -> None:
        self._set_flags(histories, self._locks, on=True)

    def _lift(self, *histories: History) -> None:
        self._set_flags(histories, self._locks, on=False)

    def _set_flags(self, histories: Iterable[History], locks: Locks, *, on: bool) -> None:
        for history in histories:
            for version in reversed(history.versions):
                (locks.hold if on else locks.lift)(history.key, version)
                with self._counting:
                    self.flagged += on
                    self.lifted += not on
                    self.advance(1)


MAX_INTERVAL_SECONDS = 3600
LAST_ROUND_SECONDS = 10
MAX_QUIET_OUTAGE_SECONDS = 12 * 3600  # half of the shortest lock


class BackgroundApplier:
    """Flags what is sealed within a hold after it was placed.

    A new object is locked for at least a day, so it is safe to flag it up to an hour later. This runs apart
    from the sealer's commit, so that sealing goes on even if a hold cannot be applied.

    `on_failure` is told of each round that may have left a held object without its flag. An outage of the
    store is only logged while no hold is known, unless the register stays unread for long.
    """

    def __init__(
        self,
        store: S3Store,
        load_keyring: Callable[[], Keyring],
        on_failure: Callable[[SealtrailError], None],
        officers: Callable[[], Officers],
    ) -> None:
        self._store, self._load_keyring, self._on_failure = store, load_keyring, on_failure
        self._officers = officers
        self._counting: dict[str, Ruling] = {}  # so that each round need not look for their acts again
        self._has_holds, self._read_at = False, time.monotonic()  # at the register's last reading
        self.problem = ""  # why the last round failed

    def catch_up(self) -> None:
        try:
            keyring = self._load_keyring()
            register = register_of(Archive(self._store, keyring), self._officers)
            register.rulings |= self._counting
            self._has_holds, self._read_at = bool(register.active()), time.monotonic()
            if self._has_holds:
                HoldApplier(self._store, keyring, register).apply()
            self._counting = {id: one for id, one in register.rulings.items() if one.state == "counts"}
            self.problem = ""
        except SealtrailError as error:
            self.problem = str(error)
            is_overdue = time.monotonic() - self._read_at > MAX_QUIET_OUTAGE_SECONDS
            if self._has_holds or is_overdue or not isinstance(error, OutageError):
                self._on_failure(error)
            else:
                log.warning("The next round looks for legal holds again. %s", error)

    @contextmanager
    def running(self, period_seconds: float) -> Iterator[None]:
        """Catch up in the background: now, once a period, and once more on leaving."""
        leaving = threading.Event()

        def repeat() -> None:
            self.catch_up()
            while not leaving.wait(min(period_seconds, MAX_INTERVAL_SECONDS)):
                self.catch_up()
            self.catch_up()

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            leaving.set()
            thread.join(LAST_ROUND_SECONDS)
