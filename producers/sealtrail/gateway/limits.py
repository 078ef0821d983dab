"""What one token may use, and has used. Each gateway process counts for itself."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from sealtrail.errors import SealtrailError
from sealtrail.settings.sections import GatewaySettings

MAX_EVENTS_PER_REQUEST = 10_000
BYTES_PER_EVENT = 4096  # so many bytes count as one event towards the rate
REQUESTS_HELD = 4  # a token's unanswered requests may add up to so many of the largest size
AGENT_IDLE_SECONDS = 3600
MAX_REMEMBERED_REQUESTS = 50_000


class HttpError(SealtrailError):
    """The gateway turns a request away, with this HTTP status."""

    def __init__(self, status: int, message: str, *, retry_seconds: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_seconds = retry_seconds


class RateLimiter:
    def __init__(self, settings: GatewaySettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._credit = self._most_credit = max(1.0, settings.max_events_per_second)
        self._credited_at = clock()
        self._held_bytes = 0
        self._agents: OrderedDict[str, float] = OrderedDict()
        self._arrivals_ns: OrderedDict[bytes, int] = OrderedDict()

    def admit(self) -> None:
        """Take one event's credit. A large batch may overdraw it, and later requests then wait."""
        rate = self._settings.max_events_per_second
        with self._lock:
            now = self._clock()
            self._credit = min(self._most_credit, self._credit + (now - self._credited_at) * rate)
            self._credited_at = now
            if self._credit < 1:
                wait = math.ceil((1 - self._credit) / rate)
                raise HttpError(429, f"This token may send {rate:g} events a second.", retry_seconds=wait)
            self._credit -= 1

    def charge(self, events: int) -> None:
        with self._lock:
            self._credit -= events

    def hold(self, size_bytes: int) -> None:
        with self._lock:
            if self._held_bytes + size_bytes > REQUESTS_HELD * self._settings.max_request_bytes:
                raise HttpError(429, "This token has too much data awaiting an answer.", retry_seconds=1)
            self._held_bytes += size_bytes

    def release(self, size_bytes: int) -> None:
        with self._lock:
            self._held_bytes -= size_bytes

    def note_agent(self, agent_id: str) -> None:
        most = self._settings.max_agents_per_token
        with self._lock:
            now = self._clock()
            while self._agents and next(iter(self._agents.values())) < now - AGENT_IDLE_SECONDS:
                self._agents.popitem(last=False)
            if agent_id not in self._agents and len(self._agents) >= most:
                raise HttpError(403, f"this token has used {most} agent ids in an hour, which is its limit")
            self._agents[agent_id] = now
            self._agents.move_to_end(agent_id)

    def first_arrival_ns(self, request_hash: bytes) -> int:
        """When this request first arrived: now, unless it is a retry of a recent one."""
        with self._lock:
            arrival_ns = self._arrivals_ns.setdefault(request_hash, time.time_ns())
            if len(self._arrivals_ns) > MAX_REMEMBERED_REQUESTS:
                self._arrivals_ns.popitem(last=False)
            return arrival_ns


def check_count(events: int) -> None:
    if events > MAX_EVENTS_PER_REQUEST:
        raise HttpError(
            413, f"A request holds at most {MAX_EVENTS_PER_REQUEST:,} events. Send smaller batches."
        )
