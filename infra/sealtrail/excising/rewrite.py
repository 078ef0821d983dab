"""Removes records from one content object, with any number of excisers racing and no lock between them.

1. It writes the newest version again without the records, only if that is still the newest. So each version
   derives from the one before, and nobody brings back what another removed.
2. It gives the newest version the lock and the legal-hold flag of the older ones.
3. It deletes the older versions. Nobody deletes the newest, so a key is never left empty.

It decides each step from a fresh listing, so that it can be killed anywhere and started again.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from sealtrail.archive import History, Version, history_of
from sealtrail.archive.rewriting import RewritableStore
from sealtrail.chain.content import EMPTY_OBJECT, Content, contents_at, parse_content_object, without
from sealtrail.chain.excision import Offsets
from sealtrail.chain.manifest import MAX_SEGMENT_BYTES
from sealtrail.errors import FormatError, UnavailableError

MAX_ROUNDS = 100
MAX_UNPACKED_BYTES = 2 * MAX_SEGMENT_BYTES
# S3 takes no lock that has already ended, so an object past its time is rewritten under a short one.
SHORTEST_LOCK = timedelta(hours=1)


class Limits(Protocol):
    """What may not be lost from an object. Each answer is as of now."""

    def held(self, contents: Collection[Content]) -> set[int]:
        """The offsets of those that a legal hold covers."""

    def are_excised(self, contents: Collection[Content]) -> bool:
        """Whether excisions name all of them."""

    def is_flagged_by_a_hold(self) -> bool:
        """Whether a hold in force covers the object, even if it is about other records."""


@dataclass
class Rewritten:
    written: int = 0  # versions
    deleted: int = 0
    held: set[int] = field(default_factory=set)  # the offsets that stay for a legal hold
    fault: str = ""  # why it stopped short


class Rewrite:
    """`limits` is None for an orphan, since no manifest names it and nothing in it has to stay."""

    def __init__(
        self,
        store: RewritableStore,
        key: str,
        offsets: Offsets,
        limits: Limits | None,
        now: Callable[[], datetime],
    ) -> None:
        self._store, self._key, self._offsets, self._limits, self._now = store, key, offsets, limits, now
        self._locks = store.locks
        self._result = Rewritten()
        self._made: tuple[Version, bytes, list[Content]] | None = None  # from what, the result, what it lost

    def run(self) -> Rewritten:
        for _ in range(MAX_ROUNDS):
            try:
                history = history_of(self._store, self._key)
                if not history.versions or self._round(history):
                    return self._result
            except _Overtaken:
                continue
            except FormatError as error:
                self._result.fault = error.problem
                return self._result
        raise UnavailableError(
            f"Something else keeps writing to {self._key}.", fix="Run this again, or check who may write."
        )

    def _round(self, history: History) -> bool:
        """Returns whether it is done. The reply to a write settles nothing, as it can be lost."""
        *older, newest = history.versions
        data = self._read(newest)
        if (shorter := self._without_records(newest, data)) is not None:
            until = max(self._longest_lock(history.versions), self._now() + SHORTEST_LOCK)
            written = self._store.put(self._key, shorter, retain_until=until, over=history.current)
            self._result.written += written
            return False
        if older and (until := self._longest_lock(older)) > max(self._longest_lock([newest]), self._now()):
            self._locks.extend(self._key, newest, until)
        # A hold that this misses was placed after the write, so whoever placed it flags the new version.
        if self._limits and self._limits.is_flagged_by_a_hold():
            self._locks.hold(self._key, newest)
        return all(self._delete(version, data) for version in older)

    def _without_records(self, version: Version, data: bytes) -> bytes | None:
        """None if this version can stay as it is."""
        if self._made and self._made[1] == data and not self._result.held:
            return None
        try:
            going = list(contents_at(data, self._offsets, MAX_UNPACKED_BYTES))
        except FormatError:
            if self._limits:
                raise
            return EMPTY_OBJECT  # a sealer's empty claim, which it can then no longer fill
        self._result.held = self._limits.held(going) if self._limits and going else set()
        if not (going := [content for content in going if content.offset not in self._result.held]):
            return None
        shorter = without(data, {content.offset for content in going}, MAX_UNPACKED_BYTES)
        self._made = version, shorter, going
        return shorter

    def _delete(self, version: Version, newest: bytes) -> bool:
        """Returns False if it has to look again."""
        lost = self._lost_from(version, newest) if self._limits and version.size else []
        if self._limits and not self._limits.are_excised(lost):
            raise FormatError("an older version has content that the newest lacks, and no excision names it")
        if self._keeps(lost):
            return True
        if self._locks.is_held(self._key, version):
            if not (self._limits and self._limits.is_flagged_by_a_hold()):
                raise FormatError("it has a legal-hold flag that no hold in force explains")
            self._locks.lift(self._key, version)
            if self._keeps(lost):  # a hold came just now, and the flag that was lifted may have been its own
                self._locks.hold(self._key, version)
                return True
        deleted = self._store.delete(self._key, version)
        self._result.deleted += deleted
        return deleted

    def _keeps(self, lost: list[Content]) -> bool:
        """A hold that came after the rewrite keeps the older version, with all else that goes from it."""
        if not (self._limits and lost and self._limits.held(lost)):
            return False
        self._result.held |= {content.offset for content in lost if content.offset in self._offsets}
        return True

    def _lost_from(self, version: Version, newest: bytes) -> list[Content]:
        """What an older version holds that the newest does not."""
        if self._made and self._made[:2] == (version, newest):
            return self._made[2]
        lost, later = [], _contents(newest)
        other = next(later, None)
        for content in _contents(self._read(version)):
            while other and other.offset < content.offset:
                other = next(later, None)
            if content != other:
                lost.append(content)
        return lost

    def _longest_lock(self, versions: Collection[Version]) -> datetime:
        ends = (self._locks.locked_until(self._key, version) for version in versions)
        return max(filter(None, ends), default=self._now())

    def _read(self, version: Version) -> bytes:
        if version.size > MAX_SEGMENT_BYTES:
            raise FormatError("a version is too large to be a content object")
        if (stored := self._store.get(self._key, version)) is None:
            raise _Overtaken
        return stored.data


class _Overtaken(Exception):
    """Another exciser deleted a version after this one listed it."""


def _contents(data: bytes) -> Iterator[Content]:
    return parse_content_object(data, MAX_UNPACKED_BYTES)
