"""Finds the schema behind a Schema Registry id. A real id costs one request; made-up ids are rate-limited.

An id can be registered at any time, so the answer "there is no such id" holds only for records that were
written before it was asked. Once made-up ids have used up the budget for single requests, one listing of the
events' subjects answers for all ids at once.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import inf

from sealtrail.errors import UnavailableError
from sealtrail.events.confluent import id_prefix, names_id, registered_schema, schema_id
from sealtrail.events.schema import ID_BYTES, Schema, known_schemas
from sealtrail.kafka.registry_client import RegistryClient, RequestError
from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics

SETTLE_SECONDS = 2.0  # a registry's other nodes learn of a new id within this
SKEW_SECONDS = 10  # how far a broker's clock may be behind ours
MAX_QUESTIONS = 32  # at once; one more is earned each second
LISTING_SECONDS = 5.0
RETRY_SECONDS = 1.0
MAX_REMEMBERED = 4096
# Failures further apart than this are separate outages, each with a wait of its own.
_OUTAGE_GAP_SECONDS = 120
# A slow registry gets at most about a fifth of its caller's time.
_REST_FACTOR = 4
_NOT_THIS_ID = (400, 403, 422)

log = logging.getLogger(__name__)


class NoAnswerError(UnavailableError):
    """Ask again soon. If it is `overdue`, the registry has been away too long: go on without, and say so."""

    def __init__(self, message: str, *, overdue: bool = False) -> None:
        super().__init__(message)
        self.overdue = overdue


class Registry:
    """Threads may share one. A method may block for a request, but never waits to repeat one."""

    def __init__(
        self,
        client: RegistryClient,
        topic: str,
        wait_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client, self._topic, self._wait_seconds, self._clock = client, topic, wait_seconds, clock
        self._lock = threading.Lock()
        self._schemas: dict[bytes, Schema | None] = {}  # None for a schema that is no event
        self._absent_at: dict[bytes, float] = {}
        self._listed: set[tuple[str, int]] = set()
        self._listed_at = self._next_listing = self._retry_at = self._failed_at = -inf
        self._budget, self._budget_at = float(MAX_QUESTIONS), clock()
        self._failing_since: dict[str, float] = {}  # by kind of request: one may work while the other fails
        self._failure = ("", "")

    def schema(self, prefix: bytes, seen_at: float) -> Schema | None:
        """The event schema under this id, or None, for values that existed by `seen_at` on `clock`."""
        if (known := self._schemas.get(prefix)) or schema_id(prefix) <= 0:
            return known
        with self._lock:
            if prefix in self._schemas or self._decide(prefix, seen_at + SETTLE_SECONDS):
                return self._schemas.get(prefix)
        raise NoAnswerError(
            f"The Schema Registry at {self._client.origin} may not know id {schema_id(prefix)}. "
            "It is asked again in a moment."
        )

    def schema_of_record(self, value: bytes, broker_time_ms: int, read_at: float) -> Schema | None:
        """A cached "no such id" holds for older records, so junk in a backlog causes no new requests."""
        if known := self._schemas.get(value[:ID_BYTES]):
            return known
        written_by = self._clock() - (time.time() - broker_time_ms / 1000) + SKEW_SECONDS
        return self.schema(value[:ID_BYTES], min(read_at, written_by)) if names_id(value) else None

    def schemas_for(
        self, value: bytes, broker_time_ms: int, read_at: float, pause: Callable[[NoAnswerError], None]
    ) -> Mapping[bytes, Schema]:
        """What to decode any value with. `pause` passes the time between attempts, or raises."""
        while names_id(value):
            try:
                schema = self.schema_of_record(value, broker_time_ms, read_at)
                return {value[:ID_BYTES]: schema} if schema else {}
            except NoAnswerError as error:
                if error.overdue:
                    raise
                pause(error)
        return known_schemas()

    def _decide(self, prefix: bytes, settled_at: float) -> bool:
        """Whether the id is now known, or known to have been absent at `settled_at` or later."""
        now, absent_at = self._clock(), self._absent_at.get(prefix)
        if absent_at is not None and (absent_at >= settled_at or now < settled_at):
            return absent_at >= settled_at
        self._budget = min(MAX_QUESTIONS, self._budget + now - self._budget_at)
        self._budget_at = now
        if self._budget >= 1 and self._ask_for(prefix):
            return prefix in self._schemas or now >= settled_at
        if self._listed_at < settled_at and now >= max(settled_at, self._next_listing):
            self._list()
        return prefix in self._schemas or self._listed_at >= settled_at

    def _ask_for(self, prefix: bytes) -> bool:
        """False if the registry refuses to answer for this id, as for one of another team's."""
        with self._tracking_outage("id") as asked_at:
            try:
                text = self._client.schema(schema_id(prefix))
            except RequestError as error:
                if error.status in _NOT_THIS_ID:
                    return False
                raise
            finally:
                self._budget -= 1 + _REST_FACTOR * (self._clock() - asked_at)
        if text is not None:
            self._remember(prefix, text)
            return True
        if len(self._absent_at) >= MAX_REMEMBERED:
            self._absent_at.clear()
        self._absent_at[prefix] = asked_at
        return True

    def _list(self) -> None:
        with self._tracking_outage("listing") as asked_at:
            for subject in filter(self._is_for_events, self._client.subjects()):
                for version, number, text in self._client.versions(subject, self._listed):
                    if 0 < number < 2**31:
                        self._remember(id_prefix(number), text)
                    self._listed.add((subject, version))
                    if self._clock() - asked_at > LISTING_SECONDS:  # the next goes on from here
                        raise RequestError("listing its subjects takes too long")
        self._listed_at, now = asked_at, self._clock()
        self._next_listing = now + max(LISTING_SECONDS, _REST_FACTOR * (now - asked_at))

    def _is_for_events(self, subject: str) -> bool:
        """Named after either events topic, the record, or both."""
        return subject.startswith((f"{self._topic}-", f"{self._topic}.erasable-", "sealtrail.events."))

    def _remember(self, prefix: bytes, text: str) -> None:
        if len(self._schemas) >= MAX_REMEMBERED:
            self._schemas, self._listed, self._listed_at = {}, set(), -inf
        self._schemas[prefix] = registered_schema(text)

    @contextmanager
    def _tracking_outage(self, kind: str) -> Iterator[float]:
        if (asked_at := self._clock()) < self._retry_at:
            raise self._outage()
        if asked_at - self._failed_at > _OUTAGE_GAP_SECONDS:
            self._failing_since.clear()
        try:
            yield asked_at
        except RequestError as error:
            now = self._failed_at = self._clock()
            self._retry_at = now + max(RETRY_SECONDS, _REST_FACTOR * (now - asked_at))
            self._failure, is_new = (kind, str(error)), not self._failing_since
            self._failing_since.setdefault(kind, asked_at)
            if is_new:
                log.warning("%s", self._outage())
            raise self._outage() from None
        self._failing_since.pop(kind, None)

    def _outage(self) -> NoAnswerError:
        kind, cause = self._failure
        return NoAnswerError(
            f"The Schema Registry at {self._client.origin} cannot be read ({cause}).",
            overdue=self._clock() - self._failing_since[kind] >= self._wait_seconds,
        )


def registry_of(settings: Settings, wait_seconds: float) -> Registry | None:
    if not settings.registry.url:
        return None
    return Registry(
        RegistryClient(settings.registry), Topics(settings.kafka.topic_prefix).events, wait_seconds
    )
