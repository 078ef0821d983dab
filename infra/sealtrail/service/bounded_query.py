"""SQL for people who have no login on this machine: within limits, and from whatever still answers."""

import time
from contextlib import ExitStack
from pathlib import Path

from msgspec import structs

from sealtrail.base.times import Span, format_time
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.query import QuerySession
from sealtrail.query.bounded import CSV_FILE, LINES_FILE, SqlResult, run_bounded
from sealtrail.reader import Archive
from sealtrail.service.archive import damage_in
from sealtrail.service.deployment import Deployment
from sealtrail.service.investigate import QuerySource, open_session
from sealtrail.service.readings import record_reading


class Answer(SqlResult, kw_only=True):
    seconds: float
    sealed_until: str | None  # every partition is sealed up to here; null if the store did not say
    with_unsealed: bool
    files: list[str]


def bounded_query(
    deployment: Deployment, sql: str, span: Span, seconds: float, folder: Path, *, live: bool = False
) -> Answer:
    """`seconds` counts from when the cache is up to date. The result's files go into `folder`."""
    record_reading(deployment, "query", span)
    with ExitStack() as cleanup:
        database, archive, sealed_until = _best_session(deployment, span, live, cleanup)
        for damage in damage_in(archive.report):
            deployment.warn(damage)
        with deployment.progress("Running the query") as advance:
            started = time.monotonic()
            result = run_bounded(
                database.snapshot, database.live_files, sql, seconds, folder, lambda: advance(0)
            )
        return Answer(
            *structs.astuple(result),
            seconds=round(time.monotonic() - started, 3),
            sealed_until=sealed_until,
            with_unsealed=database.is_live,
            files=[CSV_FILE, LINES_FILE],
        )


def _best_session(
    deployment: Deployment, span: Span, live: bool, cleanup: ExitStack
) -> tuple[QuerySession, Archive, str | None]:
    """Without Kafka it leaves out what is not sealed, and without the store it answers from the cache."""
    archive = QuerySource().open(deployment)

    def session(source: QuerySource) -> QuerySession:
        return cleanup.enter_context(open_session(deployment.impatient(), source, archive, span))

    try:
        sealed = archive.sealed_until("events")
    except UnavailableError as outage:
        deployment.warn(f"The store is away. {outage}")
        try:
            return session(QuerySource(cached=True)), archive, None
        except ConfigError:
            raise outage from None
    sealed_until = format_time(sealed) if sealed else None
    if live:
        try:
            return session(QuerySource(live=True)), archive, sealed_until
        except UnavailableError as outage:
            deployment.warn(f"The events that are not sealed yet are left out. {outage}")
    return session(QuerySource()), archive, sealed_until
