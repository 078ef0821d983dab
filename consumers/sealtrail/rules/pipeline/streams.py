"""Follows each stream's numbers, and reports those that do not come."""

import heapq
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated

import msgspec

from sealtrail.base.times import NS_PER_MS
from sealtrail.events.continuity import MAX_AHEAD_MS, MAX_BEHIND_MS, add_number
from sealtrail.events.marks import EVENTS_DROPPED
from sealtrail.events.schema import Event
from sealtrail.ocsf import bounded
from sealtrail.rules.episodes import Pointer
from sealtrail.rules.pipeline.episodes import PipelineEpisodes, PipelineViolation
from sealtrail.rules.pipeline.paged_state import PagedState
from sealtrail.rules.processor import Output, Saved, entry_of

# How long a gap may stand with nothing filling it. A spool sends its events after later ones.
GAP_WAIT_MS = 30_000
MAX_GAPS = 256  # in one stream; past it they are reported at once
# How long a stream may pause, and still be taken for one whose start this rule did not see or keep.
MAX_PAUSE_MS = 7 * 86_400_000


class _Wait(msgspec.Struct, array_like=True):
    agent_id: str
    evidence: Pointer  # an event past the gap
    below: int  # later gaps get a wait of their own
    began_ms: int
    due_ms: int


class _Stream(msgspec.Struct, array_like=True, gc=False):
    runs: list[int]  # the numbers seen, as the start and end of each unbroken range
    least_ns: int  # of its events' own times
    greatest_ns: int
    last_offset: int = 0
    last_ms: int = 0
    closed: bool = False
    declared: int = 0  # how many events its recorder says that it dropped
    wait: _Wait | None = None


class _UnknownStart(msgspec.Struct):
    """Periods in which a stream's missing first events are not reported, as the rule may have missed them."""

    until_ms: int = 0  # for streams first seen up to this broker time
    dated_until_ms: int = -(2**63)  # for events dated up to this: they may be copies from a forgotten stream


class Streams:
    def __init__(self, capacity: int, episodes: PipelineEpisodes, output: Output, saved: Saved) -> None:
        self._capacity = capacity
        self._episodes = episodes
        self._output = output
        self._unknown_start = entry_of(saved, "blind", _UnknownStart())
        self._pages = PagedState[_Stream]("streams", output)
        self._streams = self._pages.restore(saved, _Stream)
        # The longest idle first.
        self._open: OrderedDict[bytes, None] = OrderedDict()
        self._finished: OrderedDict[bytes, None] = OrderedDict()
        for key in sorted(
            self._streams, key=lambda key: (self._streams[key].last_ms, self._streams[key].last_offset)
        ):
            (self._finished if self._streams[key].closed else self._open)[key] = None
        # A heap of (due, stream, began). A wait may have ended or been extended, so each is checked when due.
        waits = ((key, stream.wait) for key, stream in self._streams.items() if stream.wait)
        self._due = sorted((wait.due_ms, key, wait.began_ms) for key, wait in waits)

    def missed_records_before(self, time_ms: int) -> None:
        self._unknown_start.until_ms = max(self._unknown_start.until_ms, time_ms + MAX_PAUSE_MS)
        self._output.state["blind"] = self._unknown_start

    def advance(self, key: bytes, number: int, own_ns: int, offset: int, time_ms: int) -> bool:
        """As `see`, if this is simply the next event of an open stream with no gap. Else it does nothing."""
        stream = self._streams.get(key)
        if stream is None or stream.closed or stream.wait or stream.runs[-1] != number:
            return False
        stream.runs[-1] += 1
        if own_ns > stream.greatest_ns:
            stream.greatest_ns = own_ns
        elif own_ns < stream.least_ns:
            stream.least_ns = own_ns
        stream.last_offset, stream.last_ms = offset, time_ms
        self._open.move_to_end(key)
        self._pages.changed.add(key)
        return True

    def see(self, event: Event, offset: int, time_ms: int, pointer: Callable[[], Pointer]) -> int | None:
        """Return how many drops the event newly declares.

        None if it is a copy: its number is known, and its time is among the stream's.
        """
        number, own_ns, declared = event["stream_seq"], event["timestamp"], _declared_drops(event)
        if not event["stream_id"] or number < 0:
            return declared
        key = stream_key(event["agent_id"], event["stream_id"])
        if (stream := self._streams.get(key)) is None:
            stream = self._begin(key, number, own_ns, time_ms)
        runs = stream.runs
        known, fills = bisect_right(runs, number) % 2 == 1, number < runs[-1]
        if known and stream.least_ns <= own_ns <= stream.greatest_ns:
            return None
        add_number(runs, number)
        stream.least_ns, stream.greatest_ns = min(stream.least_ns, own_ns), max(stream.greatest_ns, own_ns)
        stream.last_offset, stream.last_ms = offset, time_ms
        if event["kind"] == "stream_close":
            stream.closed = True
            self._open.pop(key, None)
        if newly_declared := max(declared - stream.declared, 0):
            stream.declared = declared
            if newly_declared >= sum(end - start for start, end in _gaps(runs)):
                stream.runs = runs = [-1, runs[-1]]  # one loss, one alert
        order = self._finished if stream.closed else self._open
        order[key] = None
        order.move_to_end(key)
        self._pages.changed.add(key)
        if stream.wait and stream.wait.evidence["topic"] != (newest := pointer())["topic"]:
            stream.wait.evidence = {**stream.wait.evidence, **newest}  # it must go with `last_offset`
        if len(runs) == 2:
            stream.wait = None
        elif stream.wait is None:
            evidence = {**pointer(), "stream_id": bounded(event["stream_id"])}
            self._wait(key, bounded(event["agent_id"]), evidence, time_ms)
        elif len(runs) // 2 > MAX_GAPS:
            self._report(key, time_ms, everything=True)
        elif fills and not known:
            stream.wait.due_ms = min(time_ms + GAP_WAIT_MS, stream.wait.began_ms + MAX_BEHIND_MS)
        return newly_declared

    def pass_time(self, time_ms: int) -> None:
        while self._due and self._due[0][0] < time_ms:
            due_ms, key, began_ms = heapq.heappop(self._due)
            stream = self._streams.get(key)
            if stream is None or stream.wait is None or stream.wait.began_ms != began_ms:
                continue
            if stream.wait.due_ms > due_ms:
                heapq.heappush(self._due, (stream.wait.due_ms, key, began_ms))
            else:
                self._report(key, due_ms, everything=False)

    def judge_now(self, time_ms: int) -> None:
        while self._due:
            _, key, _ = heapq.heappop(self._due)
            if key in self._streams:
                self._report(key, time_ms, everything=True)

    def save(self) -> None:
        self._pages.save(self._streams)

    def _begin(self, key: bytes, number: int, own_ns: int, time_ms: int) -> _Stream:
        while len(self._streams) >= self._capacity:
            self._forget_one(time_ms)
        excused = (
            time_ms <= self._unknown_start.until_ms
            or own_ns // NS_PER_MS <= self._unknown_start.dated_until_ms
        )
        # The run that ends at 0 makes a missing start a gap like any other.
        self._streams[key] = _Stream([-1, number if excused else 0], own_ns, own_ns)
        return self._streams[key]

    def _forget_one(self, time_ms: int) -> None:
        key, _ = (self._finished or self._open).popitem(last=False)
        self._report(key, time_ms, everything=True)
        stream = self._streams.pop(key)
        self._pages.forget(key)
        if stream.closed:
            newest_ms = min(stream.greatest_ns // NS_PER_MS, stream.last_ms + MAX_AHEAD_MS)
            self._unknown_start.dated_until_ms = max(self._unknown_start.dated_until_ms, newest_ms)
            self._output.state["blind"] = self._unknown_start
        else:
            self.missed_records_before(stream.last_ms)

    def _wait(self, key: bytes, agent_id: str, evidence: Pointer, time_ms: int) -> None:
        stream = self._streams[key]
        stream.wait = _Wait(agent_id, evidence, stream.runs[-1], time_ms, time_ms + GAP_WAIT_MS)
        heapq.heappush(self._due, (stream.wait.due_ms, key, time_ms))

    def _report(self, key: bytes, time_ms: int, *, everything: bool) -> None:
        stream = self._streams[key]
        if (wait := stream.wait) is None:
            return
        if gaps := [gap for gap in _gaps(stream.runs) if everything or gap[0] < wait.below]:
            missing, first = sum(end - start for start, end in gaps), gaps[0][0]
            message = (
                f"Agent {wait.agent_id} has a stream that lacks {missing:,} of its events, from number "
                f"{first:,} on."
            )
            evidence = {**wait.evidence, "first_missing": first}
            self._episodes.close_quiet(time_ms)
            self._episodes.report(
                PipelineViolation("stream_hole", wait.agent_id, message, evidence, amount=missing), time_ms
            )
            del stream.runs[1 : 1 + 2 * len(gaps)]
        stream.wait = None
        if len(stream.runs) > 2:
            place = {name: wait.evidence[name] for name in ("topic", "partition", "stream_id")}
            self._wait(key, wait.agent_id, {**place, "offset": stream.last_offset}, time_ms)
        self._pages.changed.add(key)


def stream_key(agent_id: str, stream_id: str) -> bytes:
    return blake2b(msgspec.msgpack.encode((agent_id, stream_id)), digest_size=12).digest()


class _DropReport(msgspec.Struct):
    dropped: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


def _declared_drops(event: Event) -> int:
    """A recorder gives its count so far when it closes a stream, and in an error event before that."""
    if event["kind"] == "stream_close":
        return max(int(event["dropped"]), 0)
    if event["kind"] == "error" and event["error_type"] == EVENTS_DROPPED:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(event["attributes"], type=_DropReport).dropped
    return 0


def _gaps(runs: list[int]) -> list[tuple[int, int]]:
    return list(zip(runs[1:-1:2], runs[2::2], strict=True))
