"""Follows a timeline as its events reach Kafka."""

import threading
from collections.abc import Iterator
from typing import Any

from sealtrail.base.times import ALL_TIME, Span
from sealtrail.errors import InvalidInputError, UnavailableError
from sealtrail.query import QuerySession, Timeline
from sealtrail.query.live import LiveFiles, Relatives
from sealtrail.query.timeline import Clock, Subject
from sealtrail.reader import Report
from sealtrail.service.deployment import Deployment
from sealtrail.service.investigate import QuerySource, take_snapshot
from sealtrail.service.live import open_unsealed, with_progress
from sealtrail.service.readings import record_reading

POLL_SECONDS = 0.5
RETRY_SECONDS = 5
MAX_ROUNDS = 200  # each adds a temporary file, so after this many it starts again from the archive


class Follower:
    """Gives each row once, and a call once more when its outcome arrives.

    It runs the timeline's own query again whenever a related event has come, so that hand-offs, outcomes and
    re-sent copies mean exactly what they do there.
    """

    def __init__(
        self,
        deployment: Deployment,
        source: QuerySource,
        span: Span,
        subject: Subject,
        clock: Clock,
        *,
        hand_offs: bool,
    ) -> None:
        if span.until or source.cached or source.rebuild:
            raise InvalidInputError("--follow does not go with --until, --cached or --rebuild.")
        self.report = Report(())
        self._deployment, self._source, self._span = deployment, source, span
        self._subject, self._clock, self._hand_offs = subject, clock, hand_offs
        self._given: set[tuple[object, ...]] = set()
        self._caught_up = False

    def rows(self, stop: threading.Event, *, all_kinds: bool) -> Iterator[dict[str, Any]]:
        """Ends when `stop` is set or the archive proves tampered. Once started, it outlasts an outage."""
        record_reading(self._deployment, "timeline", self._span)
        while not stop.is_set() and self.report.verdict != "tampered":
            try:
                for row in self._rounds(stop, all_kinds):
                    key = (row["topic"], row["partition"], row["offset"], row.get("outcome_offset"))
                    if key not in self._given:
                        self._given.add(key)
                        yield row
            except UnavailableError as error:
                if not self._caught_up:
                    raise
                self._deployment.warn(f"{error.problem} Trying again.")
                stop.wait(RETRY_SECONDS)

    def _rounds(self, stop: threading.Event, all_kinds: bool) -> Iterator[dict[str, Any]]:
        deployment, source = self._deployment, self._source
        archive = source.open(deployment)
        self.report = archive.report
        unsealed = open_unsealed(deployment, archive)
        snapshot = take_snapshot(
            deployment, source, archive, self._span if self._clock == "broker" else ALL_TIME
        )
        with LiveFiles() as live:
            live.add(with_progress(deployment, unsealed.read(snapshot.read_span.since)))
            for number in range(MAX_ROUNDS):
                with QuerySession(snapshot, source.memory_mb, live_files=live.files) as database:
                    timeline = Timeline(
                        database, self._subject, self._span, self._clock, hand_offs=self._hand_offs
                    )
                    yield from timeline.rows(all_kinds=all_kinds, unsealed_only=number > 0)
                    relatives = Relatives(self._subject, timeline.runs())
                if self.report.verdict == "tampered":
                    return
                if not self._caught_up:
                    self._caught_up = True
                    deployment.warn("Waiting for more. Ctrl-C ends it.")
                while not stop.wait(POLL_SECONDS) and not live.add(relatives.among(unsealed.read())):
                    pass
                if stop.is_set():
                    return
