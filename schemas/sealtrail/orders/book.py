"""What the orders read so far add up to. Recorders refuse by it and detectors alert by it, so they agree."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import NamedTuple

from sealtrail.errors import ConfigError
from sealtrail.officers.roster import Officers, officers_in
from sealtrail.orders.format import (
    SESSION_STOP_MS,
    Order,
    PublishedPolicy,
    Resume,
    SessionStop,
    Stop,
    is_signed,
)

# Past this many in force, further ones are passed over. Dropping old ones would let a flood lift them.
MAX_SESSION_STOPS = 100_000
_REMEMBERED_CALLS = 1 << 16
_WILDCARD = re.compile(r"[*?\[]")
_MARK = re.compile(r"\[[a-z_]{2,30}[\]:]")  # such as [email] or [email:CODE]

Work = tuple[str, str]  # an agent's id, and the id of its session or ""


class Entry(NamedTuple):
    """A stop, and the broker's times between which it holds unless it is resumed."""

    order: Stop | SessionStop
    since_ms: int
    until_ms: int | None


class OrderBook:
    """One thread applies orders, and any may ask.

    Where there are officers, it passes over a resume or a policy that none of them signed. `own_officers`
    gives those of this host's policy file, and `place` must be set before the first order is applied.
    """

    def __init__(self, own_officers: Callable[[], Officers] = Officers) -> None:
        self.place = ""
        self._own_officers = own_officers
        self._published_officers: Officers | None = None
        self.issued_ms = 0  # of the newest signed policy
        self._policy_ms = 0  # the broker's time of `policy`
        self.policy: PublishedPolicy | None = None
        self.names_credentials = False
        self.names_marks = False  # whether a stop may name an agent or session as redaction left it
        self.entries: dict[Stop | SessionStop, Entry] = {}
        self.resumed: dict[str, int] = {}  # the broker's time, by the stop's id
        self._all_ended_ms: float | None = None
        self._session_stops = 0
        self._by_session: dict[str, list[Entry]] = {}
        self._others: list[Entry] = []
        self._others_for = _remembering(self._others)

    def apply(self, order: Order, time_ms: int) -> None:
        """Take an order that the broker stamped at this time. A repeat changes nothing."""
        with suppress(ConfigError):  # the officers cannot be read, so nothing may loosen control
            if isinstance(order, PublishedPolicy):
                self._take_policy(order, time_ms)
            elif isinstance(order, Resume):
                if not self.officers.govern(time_ms) or self.is_signed(order, time_ms):
                    self.resumed.setdefault(order.id, time_ms)
            elif order not in self.entries:
                self._add(order, time_ms)
        self._all_ended_ms = None

    @property
    def officers(self) -> Officers:
        """Raises ConfigError if they depend on a file that cannot be read."""
        return self._own_officers() if self._published_officers is None else self._published_officers

    def is_signed(self, order: Order, time_ms: int) -> bool:
        return not isinstance(order, SessionStop) and is_signed(order, self.place, self.officers, time_ms)

    def _take_policy(self, order: PublishedPolicy, time_ms: int) -> None:
        if time_ms < self._policy_ms:  # a reader that connects anew goes through the old ones again
            return
        before, named = self.officers, officers_in(order.text)
        # The first policy to name officers is signed by one of them. Only an officer can change them later.
        if is_signed(order, self.place, before or named, time_ms):
            if order.issued_ms > self.issued_ms:
                self.policy, self._published_officers, self.issued_ms = order, named, order.issued_ms
                self._policy_ms = time_ms
        elif not before.govern(time_ms):
            self.policy, self._policy_ms = order, time_ms

    def matching(self, work: Work, tool: str, handles: Sequence[str] = ()) -> tuple[Entry, ...]:
        """The stops that name such a call, whether or not they are in force."""
        agent, session = work
        found = self._others_for(agent, tool, None)
        for handle in handles:
            found += self._others_for(agent, tool, handle)
        if named := self._by_session.get(session):
            found += tuple(entry for entry in named if _names(entry.order, work, tool, handles))
        return found

    def stands(self, entry: Entry, now_ms: int) -> bool:
        """Only its end depends on the caller's clock, so a clock that is slow cannot delay a stop."""
        return entry.order.id not in self.resumed and (entry.until_ms is None or now_ms < entry.until_ms)

    def stood(self, entry: Entry, time_ms: int) -> bool:
        """Whether it had not yet ended at this broker time."""
        return time_ms < self._end_of(entry)

    def all_ended_ms(self) -> float:
        """The broker's time from which no stop stands, which is infinity while one has no end."""
        if self._all_ended_ms is None:
            self._all_ended_ms = max(map(self._end_of, self.entries.values()), default=0)
        return self._all_ended_ms

    def standing(self, now_ms: int) -> list[Entry]:
        return [entry for entry in self.entries.values() if self.stands(entry, now_ms)]

    def only_standing(self, now_ms: int) -> "OrderBook":
        """A copy without the stops that have ended, which would cost each call time."""
        book = OrderBook(self._own_officers)
        book.place, book.issued_ms, book._published_officers = (
            self.place,
            self.issued_ms,
            self._published_officers,
        )
        book.policy, book._policy_ms, book.resumed = self.policy, self._policy_ms, dict(self.resumed)
        for entry in self.standing(now_ms):
            book._add(entry.order, entry.since_ms)
        return book

    def _end_of(self, entry: Entry) -> float:
        until_ms = math.inf if entry.until_ms is None else entry.until_ms
        return min(self.resumed.get(entry.order.id, math.inf), until_ms)

    def _add(self, order: Stop | SessionStop, time_ms: int) -> None:
        until_ms = order.until_ms
        if isinstance(order, SessionStop):
            if self._session_stops >= MAX_SESSION_STOPS:
                return
            self._session_stops += 1
            until_ms = min(order.until_ms, time_ms + SESSION_STOP_MS)
        else:
            self.names_credentials |= order.credential is not None
        self.names_marks |= any(_MARK.search(name) for name in _names_in(order))
        entry = self.entries[order] = Entry(order, time_ms, until_ms)
        for session in (sessions := set(_sessions_of(order))):
            self._by_session.setdefault(session, []).append(entry)
        if not sessions:
            self._others.append(entry)
            self._others_for = _remembering(self._others)


def _remembering(entries: list[Entry]) -> Callable[[str, str, str | None], tuple[Entry, ...]]:
    """A call then costs the same however many stops there are."""
    return lru_cache(_REMEMBERED_CALLS)(partial(_select, entries))


def _select(entries: Iterable[Entry], agent: str, tool: str, handle: str | None) -> tuple[Entry, ...]:
    handles = () if handle is None else (handle,)
    return tuple(entry for entry in entries if _names(entry.order, (agent, ""), tool, handles))


def _names_in(order: Stop | SessionStop) -> Iterator[str]:
    yield from filter(None, (order.agent, order.session))
    for work in order.handed_to if isinstance(order, Stop) else ():
        yield from work


def _sessions_of(order: Stop | SessionStop) -> Iterator[str]:
    if isinstance(order, Stop) and order.handed_to:
        yield from (session for _, session in order.handed_to)
    elif order.session:
        yield order.session


def _names(order: Stop | SessionStop, work: Work, tool: str, handles: Sequence[str]) -> bool:
    if isinstance(order, SessionStop):
        return (order.agent, order.session) == work
    return (
        (work in order.handed_to if order.handed_to else names_work(order, work))
        and _fits(tool, order.tool)
        and (order.credential is None or any(_fits(handle, order.credential) for handle in handles))
    )


def names_work(order: Stop, work: Work) -> bool:
    return order.session in (None, work[1]) and _fits(work[0], order.agent)


def _fits(name: str, pattern: str | None) -> bool:
    """As in a policy, except that a name always fits itself: a pseudonym's brackets need no escaping."""
    if pattern is None or name == pattern:
        return True
    # Compiling a pattern is slow, and most differ from the name before their first wildcard.
    wildcard = _WILDCARD.search(pattern)
    return bool(wildcard and name.startswith(pattern[: wildcard.start()]) and fnmatchcase(name, pattern))
