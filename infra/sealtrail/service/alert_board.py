"""One alert queue for many people. A thread keeps it up to date, so nobody who reads waits for a server."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta, Struct

from sealtrail.alerts.queue import AlertQueue, TriagedAlert, default_since_ms
from sealtrail.alerts.silences import Silence
from sealtrail.alerts.table import AlertQuery, AlertRow, AlertTable, Count, Order, Severity, row_of
from sealtrail.alerts.triage import Entry, Status
from sealtrail.base.times import now_ms, to_ms
from sealtrail.errors import SealtrailError, UnavailableError
from sealtrail.service.alerts import unread_queue
from sealtrail.service.archive import damage_in
from sealtrail.service.deployment import Deployment
from sealtrail.service.triage import Changed, Target

__all__ = [
    "AlertBoard",
    "AlertPage",
    "AlertQuery",
    "AlertRow",
    "Entry",
    "Order",
    "Severity",
    "Status",
    "open_board",
    "row_of",
]

REFRESH_SECONDS = 2
RETRY_SECONDS = 10
REREAD_SECONDS = 86_400  # so that old alerts leave the memory, and new officers are known
WAIT_SECONDS = 20

log = logging.getLogger(__name__)


class AlertPage(Struct):
    items: list[AlertRow]
    next: str | None
    total: int
    counts: dict[str, list[Count]]
    as_of: Annotated[int, Meta(description="Pass it to an act on all that match, to spare newer alerts.")]


@dataclass(frozen=True)
class _View:
    """What readers see. A refresh replaces it, and only ever adds to `alerts` and `known_ms`."""

    table: AlertTable = field(default_factory=AlertTable)
    alerts: dict[str, TriagedAlert] = field(default_factory=dict)
    known_ms: dict[str, int] = field(default_factory=dict)
    silences: Sequence[Silence] = ()
    gaps: Sequence[str] = ()
    as_of: int = 0
    since_ms: int | None = None  # how far back somebody has asked


class AlertBoard:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment.impatient()
        self._queue = unread_queue(self._deployment)
        self._lock = threading.Lock()  # of the queue
        self._view = _View()
        self._is_read = threading.Event()
        self._outage: SealtrailError | None = None

    def search(
        self,
        deployment: Deployment,
        query: AlertQuery,
        order: Order = "newest",
        limit: int = 100,
        cursor: str | None = None,
    ) -> AlertPage:
        """`deployment` is the reader's own, which is warned of what the list may lack."""
        view = self._view_for(deployment, query)
        matches = view.table.matching(query)
        ids, following = matches.page(order, limit, cursor)
        rows = [row_of(view.alerts[uid]) for uid in ids]
        return AlertPage(rows, following, len(matches), matches.counts(), view.as_of)

    def ids_matching(self, deployment: Deployment, query: AlertQuery, as_of: int) -> list[str]:
        return self._view_for(deployment, query).table.matching(query).ids_known_by(as_of)

    def find(self, deployment: Deployment, id_prefix: str) -> TriagedAlert:
        if found := self._view_for(deployment).alerts.get(id_prefix):
            return found
        with self._using_queue() as queue:
            try:
                return queue.find([id_prefix])[0]
            except SealtrailError as error:
                raise (self._outage or error) from None

    def silences(self, deployment: Deployment) -> Sequence[Silence]:
        return self._view_for(deployment).silences

    def act(self, step: Callable[[Target], Changed], ids: Sequence[str], *, in_bulk: bool) -> Changed:
        self._wait_until_read()
        if outage := self._outage:
            raise UnavailableError(f"Nothing was recorded. {outage.problem}", fix=outage.fix)
        with self._using_queue() as queue:
            queue.refresh_acts()
            return step(Target(queue, ids, in_bulk))

    def refresh_acts(self) -> None:
        with self._using_queue() as queue:
            queue.refresh_acts()

    def follow(self, stop: threading.Event) -> None:
        read_at = time.monotonic()
        while not stop.is_set():
            try:
                with self._lock:
                    view = self._view
                    if time.monotonic() - read_at > REREAD_SECONDS and not view.gaps:
                        self._queue, read_at = unread_queue(self._deployment), time.monotonic()
                        view = _View(known_ms={uid: view.known_ms[uid] for uid in view.alerts})
                    self._read()
                    self._publish(view)
            except Exception as error:  # the thread must go on, and readers must know that the list is old
                log.error("Reading the alerts failed with %s.", type(error).__name__, exc_info=True)
                cause = error if isinstance(error, SealtrailError) else "Tell the console's operator."
                self._view = replace(self._view, gaps=[f"The alerts could not be read. {cause}"])
            self._is_read.set()
            stop.wait(RETRY_SECONDS if self._view.gaps else REFRESH_SECONDS)

    def _read(self) -> None:
        self._queue.forget_outages()
        try:
            self._queue.refresh()
            self._queue.require_acts()
            self._outage = None
        except UnavailableError as error:
            self._outage = error
            self._queue.forget_outages()  # the acts that it has read are better than none

    def _publish(self, view: _View) -> None:
        queue, rows = self._queue, []
        changed = queue.take_changed(view.since_ms)
        as_of = max(now_ms(), self._view.as_of + 1)
        for one in changed:
            before = view.alerts.get(uid := one.alert.uid)
            if before is None or (one != before and one.triage):
                if before and _is_closed(before) and not _is_closed(one):
                    view.known_ms[uid] = as_of  # back in the queue, where nobody has seen it yet
                view.alerts[uid] = one
                rows.append((one, view.known_ms.setdefault(uid, as_of), queue.is_recent(one.alert)))
        gaps = [*queue.gaps, *(damage_in(queue.archive.report) if queue.archive else ())]
        if self._outage:
            gaps.insert(0, f"Kafka is away, so newer alerts and triage may be missing. {self._outage}")
        table = view.table.with_rows(rows)
        self._view = replace(view, table=table, silences=queue.silences(), gaps=gaps, as_of=as_of)

    def _view_for(self, deployment: Deployment, query: AlertQuery | None = None) -> _View:
        self._wait_until_read()
        if query and query.span.since:
            since_ms, reached_ms = to_ms(query.span.since), self._view.since_ms
            if since_ms < (default_since_ms() if reached_ms is None else reached_ms):
                with self._using_queue():
                    self._view = replace(self._view, since_ms=since_ms)
        view = self._view
        for gap in view.gaps:
            deployment.warn(gap)
        return view

    def _wait_until_read(self) -> None:
        if not self._is_read.wait(WAIT_SECONDS):
            raise UnavailableError(
                "The alerts are still being read.", fix="Try again in a moment.", code="warming"
            )

    @contextmanager
    def _using_queue(self) -> Iterator[AlertQueue]:
        """Readers see what changed as soon as it ends."""
        if not self._lock.acquire(timeout=WAIT_SECONDS):
            raise UnavailableError("The queue is busy with other work.", fix="Try again in a moment.")
        try:
            yield self._queue
            self._publish(self._view)
        finally:
            self._lock.release()


def _is_closed(one: TriagedAlert) -> bool:
    return one.triage is not None and one.triage.status == "closed"


@contextmanager
def open_board(deployment: Deployment) -> Iterator[AlertBoard]:
    board, stop = AlertBoard(deployment), threading.Event()
    follower = threading.Thread(target=board.follow, args=[stop], name="alerts", daemon=True)
    follower.start()
    try:
        yield board
    finally:
        stop.set()
        follower.join(WAIT_SECONDS)
