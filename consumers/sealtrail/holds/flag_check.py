"""Checks that S3 flags what the holds in force cover. It changes nothing."""

from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from sealtrail.archive import History, Manifests, history_of
from sealtrail.archive.s3 import Locks, S3Store
from sealtrail.base.partition import Partition
from sealtrail.base.text import cut
from sealtrail.base.times import Span
from sealtrail.chain.keys import Keyring
from sealtrail.holds.content import HeldContent
from sealtrail.holds.flags import MAX_INTERVAL_SECONDS
from sealtrail.holds.objects import HeldRange, PartitionPool, held_objects, held_range
from sealtrail.holds.register import Hold
from sealtrail.reader import Finding

# What is written under a standing hold is flagged in the next round.
GRACE = timedelta(seconds=2 * MAX_INTERVAL_SECONDS)


class Flags(NamedTuple):
    """The keys of one hold's objects."""

    flagged: set[str]
    lacking: set[str]
    waiting: set[str]  # too new to have their flag yet

    def findings(self, hold: Hold) -> Iterator[Finding]:
        if keys := sorted(self.lacking):
            message = (
                f"Objects that case {cut(hold.case, 80)} holds have no legal-hold flag: {len(keys):,}, "
                f"such as {keys[0]}. Run `sealtrail hold apply`, and find out who lifted them."
            )
            yield Finding(
                "hold-unflagged", message, hold.key, evidence=sha256(str(keys).encode()).hexdigest()
            )


def check_flags(
    store: S3Store, keyring: Keyring, holds: Collection[Hold], span: Span, advance: Callable[[int], None]
) -> dict[str, Flags]:
    """By the hold's id. It looks at the objects within `span`, and asks S3 about each only once."""
    found = {hold.id: Flags(set(), set(), set()) for hold in holds}
    ranges: dict[str, dict[Partition, list[HeldRange]]] = {hold.id: {} for hold in holds}
    locks, content, pool, now = (
        Locks(store),
        HeldContent(store),
        PartitionPool(store, keyring),
        datetime.now(UTC),
    )
    answers: dict[str, bool] = {}

    def is_flagged(history: History, locks: Locks = locks) -> bool:
        if history.key not in answers:
            answers[history.key] = all(locks.is_held(history.key, one) for one in history.versions[:1])
            advance(1)
        return answers[history.key]

    def is_new(history: History, hold: Hold) -> bool:
        times = (version.written_at for version in history.versions[:1])
        return any(time and max(hold.placed.at.replace(microsecond=0), now - GRACE) < time for time in times)

    def note(hold: Hold, history: History, locks: Locks = locks, *, may_wait: bool) -> None:
        flagged, lacking, waiting = found[hold.id]
        if history.versions:
            (flagged if is_flagged(history, locks) else waiting if may_wait else lacking).add(history.key)

    def check_partition(chain: Manifests, newest: int) -> None:
        for hold in holds:
            held = ranges[hold.id][chain.partition] = [held_range(chain, newest, _overlap(hold.span, span))]
            for _, objects in pool.until_stopped(held_objects(chain, held)):
                # A manifest is flagged after all that it names.
                may_wait = is_new(objects.manifest, hold) and not is_flagged(objects.manifest)
                schemas = (history_of(store, key) for key in objects.schema_keys)
                for history in (objects.manifest, *objects.segments, *schemas):
                    note(hold, history, may_wait=may_wait)
                for content_locks, history in content.objects(objects.content):
                    note(hold, history, content_locks, may_wait=may_wait)

    pool.for_each_partition(check_partition)
    for hold in holds:
        note(hold, history_of(store, hold.key), may_wait=False)
        for key in content.excision_keys(ranges[hold.id]):
            note(hold, excision := history_of(store, key), may_wait=is_new(excision, hold))
    return found


def _overlap(one: Span, other: Span) -> Span:
    since = max(filter(None, (one.since, other.since)), default=None)
    return Span(since, min(filter(None, (one.until, other.until)), default=None))
