"""Keeps summaries of the sealed and the unsealed events up to date, for a front end that serves many people.

One thread follows the archive, and another Kafka. If either is away, answers go on from what is known, and
their `Basis` says what may be missing.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from sealtrail.archive.excisions import Excisions
from sealtrail.base.times import ALL_TIME
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.query import Cache
from sealtrail.query.explore.summaries import Question, Summaries
from sealtrail.query.session import Snapshot
from sealtrail.query.unsealed import Unsealed, UnsealedEvent
from sealtrail.reader import Archive, Verdict
from sealtrail.service.anchor_status import Anchored, read_anchored
from sealtrail.service.cache import default_cache_root
from sealtrail.service.deployment import Deployment
from sealtrail.service.investigate import QuerySource
from sealtrail.service.live import open_unsealed

ARCHIVE_SECONDS = 10  # between looks for new manifests, excisions and anchors
CHECK_SECONDS = 900  # between checks of all manifests and cache files, when nothing is new
KAFKA_SECONDS = 1
IDLE_SECONDS = 60  # after this long with no question, Kafka is read only as often as the archive
WAIT_SECONDS = 3  # of a question, for the first summaries
MAX_UNSEALED_EVENTS = 1_000_000
MAX_LISTED = 5

T = TypeVar("T")
log = logging.getLogger("sealtrail")


class Basis(Struct):
    """What an answer rests on."""

    verdict: Verdict | None = None  # of the manifests and segments that the events were read from
    problems: list[str] = []
    checked_at: datetime | None = None
    sealed_until: datetime | None = None
    anchored_until: datetime | None = None  # None if nothing is anchored
    gaps: list[str] = []  # why events may be missing


class Explorer:
    def __init__(self, deployment: Deployment, source: QuerySource) -> None:
        self._deployment, self._source = deployment, source
        self._root = source.cache_root or default_cache_root()
        self._summaries = Summaries(self._root, source.memory_mb)
        self._changing = threading.Lock()
        self._stop, self._tried = threading.Event(), threading.Event()
        self._wake_archive, self._wake_kafka = threading.Event(), threading.Event()
        self._archive: Archive | None = None  # as it was when the snapshot was taken
        self._snapshot: Snapshot | None = None
        self._excisions, self._anchored = Excisions(), Anchored()
        self._seen: object = None
        self._unsealed: Unsealed | None = None
        self._unsealed_count = 0
        self._basis, self._progress = Basis(), ""
        self._errors: dict[str, SealtrailError | None] = {}
        self._warnings: dict[str, None] = {}
        self._checked_at = self._asked_at = time.monotonic()
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name=f"explorer-{job[0]}", daemon=True)
            for job in (
                ("archive", self._follow_archive, self._wake_archive, lambda: ARCHIVE_SECONDS),
                ("kafka", self._follow_kafka, self._wake_kafka, self._kafka_seconds),
            )
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        for event in (self._stop, self._wake_archive, self._wake_kafka):
            event.set()
        for thread in self._threads:
            thread.join(WAIT_SECONDS)
        if not any(thread.is_alive() for thread in self._threads):  # or it is waiting for a server
            self._summaries.close()

    def answer(self, question: Callable[[Question], T]) -> tuple[T, Basis]:
        """Until the first summaries are made, it raises an error with the code `warming`."""
        if time.monotonic() - self._asked_at > IDLE_SECONDS:
            self._wake_kafka.set()
        self._asked_at = time.monotonic()
        self._tried.wait(WAIT_SECONDS)
        if (snapshot := self._snapshot) is None:
            raise self._errors.get("archive") or self._warming()
        try:
            with self._summaries.ask() as asking:
                return question(asking), self._current_basis()
        except UnavailableError:
            if _is_whole(snapshot):
                raise
            self._wake_archive.set()  # an excision or another command has replaced a file of the cache
            raise self._errors.get("archive") or self._warming() from None

    def _warming(self) -> UnavailableError:
        problem = f"The console is reading the archive{self._progress}."
        return UnavailableError(problem, fix="Ask again in a moment.", code="warming")

    def _current_basis(self) -> Basis:
        known, gaps = self._basis, []
        if error := self._errors.get("archive"):
            gaps.append(f"The archive cannot be read, so this is from its last check. {error.problem}")
        if error := self._errors.get("kafka"):
            gaps.append(f"Events that are not sealed yet may be missing. {error.problem}")
        gaps += list(self._warnings)
        until = self._anchored.until
        return Basis(known.verdict, known.problems, known.checked_at, known.sealed_until, until, gaps)

    def _repeat(
        self, name: str, step: Callable[[], None], wake: threading.Event, seconds: Callable[[], float]
    ) -> None:
        while not self._stop.is_set():
            wake.clear()
            self._noting(name, step)
            if name == "archive":
                self._tried.set()
            if not self._stop.is_set():
                wake.wait(seconds())

    def _noting(self, name: str, step: Callable[[], None]) -> None:
        try:
            step()
            self._errors[name] = None
        except SealtrailError as error:
            self._errors[name] = error
        except Exception as error:  # the thread must live on, or pages would go stale without a word
            log.error("Following the %s failed with %s.", name, type(error).__name__, exc_info=True)
            self._errors[name] = SealtrailError("The console failed.", fix="Tell its operator.")

    def _kafka_seconds(self) -> float:
        return KAFKA_SECONDS if time.monotonic() - self._asked_at < IDLE_SECONDS else ARCHIVE_SECONDS

    def _follow_archive(self) -> None:
        last = self._archive
        look = Archive(last.store, last.keyring) if last else self._source.open(self._deployment)
        try:
            heads = [head and head.sha256 for head in map(look.heads.get, look.partitions("events"))]
            seen = heads, len(self._excisions.refresh(look.store).files)
        except UnavailableError:
            if self._snapshot is None:
                self._start_from_the_cache(look)
            raise
        anchored = read_anchored(look, self._anchored)
        is_due = time.monotonic() - self._checked_at > CHECK_SECONDS
        if seen != self._seen or is_due or not (self._snapshot and _is_whole(self._snapshot)):
            archive = self._source.open(self._deployment)
            snapshot = self._cache(archive).refresh(
                ALL_TIME, self._counting("segments checked"), rebuild=False
            )
            self._take(archive, snapshot, anchored)
            self._seen, self._checked_at = seen, time.monotonic()
        elif anchored != self._anchored:
            with self._changing, self._summaries.changing():
                self._summaries.take_anchored(anchored.ends)
        self._anchored = anchored

    def _start_from_the_cache(self, archive: Archive) -> None:
        try:
            snapshot = self._cache(archive).last_refresh(ALL_TIME)
        except ConfigError:
            return
        self._take(archive, snapshot, None)

    def _cache(self, archive: Archive) -> Cache:
        return Cache(self._root, archive, self._source.workers, self._source.memory_mb)

    def _counting(self, what: str) -> Callable[[int], None]:
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self._progress = f": {done:,} {what}"
            if self._stop.is_set():
                raise UnavailableError("The console is stopping.")

        return advance

    def _take(self, archive: Archive, snapshot: Snapshot, anchored: Anchored | None) -> None:
        """`anchored` is None if the store is away. Kafka is then not read: it may hold what was excised."""
        report, advance = archive.report, self._counting(f"of {len(snapshot.files):,} files summarized")
        sealed_until = archive.sealed_until("events") if anchored else None
        problems = [problem.message for problem in report.problems[:MAX_LISTED]]
        with self._changing, self._summaries.changing():
            for count in self._summaries.take(snapshot):
                advance(count)
            self._summaries.forget_unsealed()
            self._unsealed, self._unsealed_count, self._warnings = None, 0, {}
            if snapshot.undecodable:
                self._warn(f"Sealed records that are no events are left out: {snapshot.undecodable:,}.")
            if anchored:
                self._archive, self._anchored = archive, anchored
                self._summaries.take_anchored(anchored.ends)
                self._noting("kafka", self._read_kafka)
            else:
                self._warn("Events that are not sealed yet are left out, and anchors are not known.")
        self._basis = Basis(report.verdict, problems, snapshot.checked_at, sealed_until)
        self._snapshot, self._progress = snapshot, ""

    def _follow_kafka(self) -> None:
        with self._changing, self._summaries.changing():
            self._read_kafka()

    def _read_kafka(self) -> None:
        deployment = replace(self._deployment.impatient(), warn=self._warn)
        if self._archive is None or not deployment.settings.kafka.bootstrap_servers:
            return
        if self._unsealed_count >= MAX_UNSEALED_EVENTS:
            raise UnavailableError(f"Only {MAX_UNSEALED_EVENTS:,} are shown. Check that a sealer runs.")
        self._unsealed = self._unsealed or open_unsealed(deployment, self._archive)
        arrived = 0

        def counted(events: Iterator[UnsealedEvent]) -> Iterator[UnsealedEvent]:
            nonlocal arrived
            for found in islice(events, MAX_UNSEALED_EVENTS - self._unsealed_count):
                arrived += 1
                yield found

        positions = dict(self._unsealed.positions)
        try:
            self._summaries.add_unsealed(counted(self._unsealed.read()))
        except BaseException:
            self._unsealed.positions = positions  # so that what was read and not kept is read again
            raise
        self._unsealed_count += arrived

    def _warn(self, text: str) -> None:
        if len(self._warnings) < MAX_LISTED:
            self._warnings = self._warnings | {text: None}


def _is_whole(snapshot: Snapshot) -> bool:
    return all(path.exists() for path in snapshot.files)


@contextmanager
def open_explorer(deployment: Deployment, source: QuerySource | None = None) -> Iterator[Explorer]:
    with closing(Explorer(deployment, source or QuerySource())) as explorer:
        yield explorer
