"""Finds the objects that a hold keeps, which are all that verifying its range of time reads."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sealtrail.archive import History, Manifests, Store, history_of
from sealtrail.archive.manifests import partitions_in
from sealtrail.base.times import Span
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import ContentRef
from sealtrail.errors import ConfigError

THREADS = 8  # below boto3's ten connections
T = TypeVar("T")


@dataclass(frozen=True)
class HeldRange:
    """The sequence numbers of the manifests that a hold keeps in one partition."""

    whole: range = range(0)  # these are kept with their segments and schemas
    manifests: range = range(0)  # one more on each side, which proves that the range is complete


@dataclass(frozen=True)
class HeldObjects:
    """A manifest with all that it names. Every version at these keys is kept, as all are evidence."""

    manifest: History
    segments: list[History]
    schema_keys: list[str]
    content: Collection[ContentRef] = ()


def held_range(chain: Manifests, newest: int, span: Span) -> HeldRange:
    since, until = span.since, span.until
    first = chain.first_where(lambda m: m.period.end > since, newest)[0] if since else 0
    last = newest
    if until and (reaching := chain.first_where(lambda m: m.covered_until >= until, newest)[1]):
        last = reaching.sequence
        while last < newest and _has_record_in(chain, last + 1, Span(None, until)):
            last += 1
    if first > last:
        return HeldRange()
    return HeldRange(range(first, last + 1), range(max(first - 1, 0), min(last + 1, newest) + 1))


def held_objects(chain: Manifests, ranges: Iterable[HeldRange]) -> Iterator[tuple[int, HeldObjects]]:
    """Yields each manifest in any of the ranges once, in order."""
    start = 0
    ordered = sorted((held for held in ranges if held.manifests), key=lambda held: held.manifests.start)
    for held in ordered:
        start = max(start, held.manifests.start)
        if start >= held.manifests.stop:
            continue
        for sequence, history in chain.histories(start):
            if sequence is None:
                continue
            if sequence >= held.manifests.stop:
                break
            whole = any(sequence in other.whole for other in ordered)
            objects = _with_contents(chain, sequence, history) if whole else HeldObjects(history, [], [])
            yield sequence, objects
        start = held.manifests.stop


def _with_contents(chain: Manifests, sequence: int, history: History) -> HeldObjects:
    manifests = [c.trusted.manifest for c in chain.read(sequence, history).candidates if c.trusted]
    segment_keys = {manifest.segment.key for manifest in manifests if manifest.segment}
    schema_keys = {schema.key for manifest in manifests for schema in manifest.schemas if schema.key}
    content = {manifest.content_object for manifest in manifests if manifest.content_object}
    segments = [history_of(chain.store, key) for key in segment_keys]
    return HeldObjects(history, segments, sorted(schema_keys), content)


def _has_record_in(chain: Manifests, sequence: int, span: Span) -> bool:
    """The sealer puts a record that came late into a later period, which must then be kept too."""
    winner = chain.slot(sequence).winner()
    times = winner.manifest.record_times if winner else None
    return times is not None and span.holds(times.least_ms)


class PartitionPool:
    """Works on several of an archive's partitions at a time, since the work is all waiting for S3."""

    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store, self._keyring = store, keyring
        self._stopped = threading.Event()

    def for_each_partition(self, work: Callable[[Manifests, int], None]) -> None:
        """Calls `work` with each chain and its newest sequence number. A failure stops no other chain."""
        waiting, errors = iter(partitions_in(self._store)), list[Exception]()

        def serve() -> None:
            while not self._stopped.is_set() and (partition := next(waiting, None)):
                try:
                    chain = Manifests(self._store, partition, self._keyring)
                    work(chain, _newest(chain))
                except Exception as error:  # raised below, in the caller's thread
                    errors.append(error)

        # Python waits at exit for an executor's threads, and a sealer must be able to stop during this work.
        threads = [threading.Thread(target=serve, daemon=True) for _ in range(THREADS)]
        self._stopped.clear()
        for thread in threads:
            thread.start()
        try:
            for thread in threads:
                thread.join()
        finally:
            self._stopped.set()
            for thread in threads:
                thread.join()
        if errors:
            raise errors[0]

    def until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        """`work` wraps its loops in this, so that Ctrl-C ends them at the next item."""
        for item in items:
            if self._stopped.is_set():
                raise InterruptedError
            yield item


def _newest(chain: Manifests) -> int:
    if head := chain.head():
        return head.manifest.sequence
    if chain.first(0, 1 << 62, lambda slot: any(candidate.signed for candidate in slot.candidates)):
        raise ConfigError(
            f"No manifest of {chain.partition} is signed by a trusted key, so what a hold covers there "
            "is not known.",
            fix="Give the sealers' public keys with --key or archive.public_key_file, then run `sealtrail "
            "hold apply`.",
        )
    return -1
