"""Which events a hold is about. An imported one claims one time and arrives at another. Either counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sealtrail.base.times import NS_PER_MS, NS_PER_SECOND, Span, from_ns
from sealtrail.events.schema import Event
from sealtrail.holds.register import Hold
from sealtrail.reader.archive import Archive
from sealtrail.reader.events import read_events


class Traits(NamedTuple):
    """What decides whether a hold covers a record."""

    arrived_ms: int
    claimed_ms: int
    sessions: tuple[str, ...] | None  # its own and its parent's; None if the record does not decode


@dataclass
class Contents:
    events: int = 0
    arrived_outside: int = 0  # of those, how many only claim a time in the range
    arrivals: Span | None = None  # the broker time in which these arrived


def traits_of(arrived_ms: int, event: Event | None) -> Traits:
    if event is None:
        return Traits(arrived_ms, arrived_ms, None)
    sessions = (event["session_id"], event.get("parent_session_id", ""))
    return Traits(arrived_ms, event["timestamp"] // NS_PER_MS, sessions)


def is_held(hold: Hold, record: Traits) -> bool:
    session = hold.scope.session
    in_session = session is None or record.sessions is None or session in record.sessions
    return in_session and (hold.span.holds(record.arrived_ms) or hold.span.holds(record.claimed_ms))


def contents_of(
    hold: Hold, archive: Archive, is_wanted: Callable[[Event], bool], advance: Callable[[int], None]
) -> Contents:
    """It reads all sealed events, as one that claims a time can have arrived at any other."""
    contents, seconds = Contents(), set[int]()
    for found in read_events(archive, on_undecodable=lambda _: None, keep_resent=True):
        advance(1)
        record = traits_of(found.sealed.record.time_ms, found.event)
        if is_held(hold, record) and is_wanted(found.event):
            contents.events += not found.resent
            if not hold.span.holds(record.arrived_ms):
                contents.arrived_outside += not found.resent
                seconds.add(record.arrived_ms // 1000)
                seconds = {min(seconds), max(seconds)}
    if seconds:
        contents.arrivals = Span(
            from_ns(min(seconds) * NS_PER_SECOND), from_ns((max(seconds) + 1) * NS_PER_SECOND)
        )
    return contents
