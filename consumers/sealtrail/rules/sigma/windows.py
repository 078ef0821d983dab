"""The sliding windows of one correlation, for all its groups.

Hits are kept in one log, encoded, in the order of time. A group has only its running total and the number of
its newest hit, and each hit points to the group's hit before it. So a hit costs the same to add and to
expire however large the window is. The log's pages are all that is stored.
"""

from array import array
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import msgspec

from sealtrail.rules.processor import Output, Saved, entries_under

PAGE_HITS = 256
MAX_EVIDENCE = 10
SCALE = 10**9  # sums are whole billionths, so that adding and expiring leave no rounding behind
_GROUP_BYTES = 280  # what a group or a distinct value takes in memory, about
_SHAPES, _PAGES = "window/", "page/"


class Kept(msgspec.Struct, array_like=True, gc=False):
    time_ms: int
    group: str
    value: float | str | None  # for the temporal types, the one character whose code says which rule matched
    topic: str
    partition: int
    offset: int
    agent: str
    event_id: str


class Shape(NamedTuple):
    key: str
    type: str
    span_ms: int
    title: str


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Kept).decode


class _Page:
    __slots__ = ("data", "earlier", "ends")

    def __init__(self) -> None:
        self.data = bytearray()
        self.ends = array("I", [0])
        self.earlier = array("q")


class Window:
    """Counts events. Its subclasses measure something else."""

    def __init__(self, shape: Shape, output: Output) -> None:
        self.shape = shape
        self._span_ms = shape.span_ms
        self._output = output
        self._pages: dict[int, _Page] = {}
        self._first = self._next = 0  # the numbers of the oldest hit, and of the next
        self._oldest: Kept | None = None
        self._changed_from = 0
        self._bytes = 0
        self._newest: dict[str, int] = {}
        self._counts: dict[str, int] = {}

    @property
    def is_empty(self) -> bool:
        return self._oldest is None

    @property
    def size_bytes(self) -> int:
        return self._bytes + _GROUP_BYTES * len(self._newest)

    def add(self, hit: Kept) -> bool:
        """Returns whether the hit counts. A window holds both its ends."""
        number, oldest = self._next, self._oldest
        if oldest is not None and oldest.time_ms < hit.time_ms - self._span_ms:
            self.expire(hit.time_ms)
        if not self._enter(number, hit):
            return False
        self._append(number, hit)
        return True

    def total(self, group: str) -> tuple[int, int]:
        """The group's measure, as a fraction."""
        return self._counts.get(group, 0), 1

    def evidence(self, group: str) -> list[Kept]:
        return list(islice(self._back_from(group), MAX_EVIDENCE))[::-1]

    def expire(self, time_ms: int) -> None:
        start_ms = time_ms - self._span_ms
        while self._oldest and self._oldest.time_ms < start_ms:
            self._drop(self._oldest)

    def drop_a_page(self) -> None:
        while self._oldest:
            self._drop(self._oldest)
            if not self._first % PAGE_HITS:
                return

    def take_all(self) -> Iterator[Kept]:
        while hit := self._oldest:
            self._drop(hit)
            yield hit

    def save(self) -> None:
        if self._changed_from == self._next:
            return
        key, state = self.shape.key, self._output.state
        if not self._changed_from:
            state[_SHAPES + key] = self.shape
        for index in range(max(self._changed_from, self._first) // PAGE_HITS, self._next // PAGE_HITS + 1):
            if page := self._pages.get(index):
                state[f"{_PAGES}{key}/{index}"] = (index, bytes(page.data), page.ends.tolist())
        self._changed_from = self._next

    def forget(self) -> None:
        """Remove an empty window from the stored state."""
        key, state = self.shape.key, self._output.state
        state[_SHAPES + key] = None
        state.update(dict.fromkeys((f"{_PAGES}{key}/{index}" for index in self._pages), None))

    def restore(self, saved: Saved) -> None:
        """A page may start with hits that had expired. They expire again before the next is judged."""
        prefix = f"{_PAGES}{self.shape.key}/"
        for name in sorted((name for name in saved if name.startswith(prefix)), key=lambda n: (len(n), n)):
            index, data, ends = msgspec.msgpack.decode(saved[name], type=tuple[int, bytes, list[int]])
            if not self._pages:
                self._first = self._next = index * PAGE_HITS
            for start, end in pairwise(ends):
                self._enter(self._next, hit := _decode(data[start:end]))
                self._append(self._next, hit)
        self._changed_from = self._next

    def _append(self, number: int, hit: Kept) -> None:
        if not number % PAGE_HITS:
            self._pages[number // PAGE_HITS] = _Page()
        page, newest = self._pages[number // PAGE_HITS], self._newest
        page.data += (encoded := _encode(hit))
        page.ends.append(len(page.data))
        page.earlier.append(newest.get(hit.group, -1))
        newest[hit.group], self._next = number, number + 1
        self._bytes += len(encoded) + 16
        if self._oldest is None:
            self._oldest = hit

    def _hit(self, number: int) -> Kept:
        page, place = self._pages[number // PAGE_HITS], number % PAGE_HITS
        return _decode(page.data[page.ends[place] : page.ends[place + 1]])

    def _back_from(self, group: str) -> Iterator[Kept]:
        number = self._newest.get(group, -1)
        while number >= self._first:
            yield self._hit(number)
            number = self._pages[number // PAGE_HITS].earlier[number % PAGE_HITS]

    def _drop(self, hit: Kept) -> None:
        number, self._first = self._first, self._first + 1
        if is_last := self._newest[hit.group] == number:
            del self._newest[hit.group]
        self._leave(number, hit, is_last)
        if not self._first % PAGE_HITS:
            page = self._pages.pop(number // PAGE_HITS)
            self._bytes -= len(page.data) + 16 * PAGE_HITS
            self._output.state[f"{_PAGES}{self.shape.key}/{number // PAGE_HITS}"] = None
        self._oldest = self._hit(self._first) if self._first < self._next else None

    def _enter(self, number: int, hit: Kept) -> bool:
        self._counts[hit.group] = self._counts.get(hit.group, 0) + 1
        return True

    def _leave(self, number: int, hit: Kept, is_last: bool) -> None:
        if is_last:
            del self._counts[hit.group]
        else:
            self._counts[hit.group] -= 1


class _Sum(Window):
    def __init__(self, shape: Shape, output: Output) -> None:
        super().__init__(shape, output)
        self._sums: dict[str, int] = {}

    def total(self, group: str) -> tuple[int, int]:
        return self._sums[group], SCALE * (self._counts[group] if self.shape.type == "value_avg" else 1)

    def _enter(self, number: int, hit: Kept) -> bool:
        self._sums[hit.group] = self._sums.get(hit.group, 0) + _scaled(hit)
        return super()._enter(number, hit)

    def _leave(self, number: int, hit: Kept, is_last: bool) -> None:
        super()._leave(number, hit, is_last)
        if is_last:
            del self._sums[hit.group]
        else:
            self._sums[hit.group] -= _scaled(hit)


def _scaled(hit: Kept) -> int:
    return round(hit.value * SCALE) if isinstance(hit.value, float) else 0


def _token(hit: Kept) -> str:
    return hit.value if isinstance(hit.value, str) else "\0"


class _Distinct(Window):
    """Counts different values. For `temporal`, the values are the rules that matched."""

    def __init__(self, shape: Shape, output: Output) -> None:
        super().__init__(shape, output)
        self._newest_with: dict[str, int] = {}  # by group and value

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + _GROUP_BYTES // 2 * len(self._newest_with)

    def evidence(self, group: str) -> list[Kept]:
        newest: dict[str, Kept] = {}
        for hit in self._back_from(group):
            newest.setdefault(_token(hit), hit)
            if len(newest) >= min(self._counts[group], MAX_EVIDENCE):
                break
        return list(newest.values())[::-1]

    def _enter(self, number: int, hit: Kept) -> bool:
        if (key := f"{hit.group}\0{hit.value}") not in self._newest_with:
            super()._enter(number, hit)
        self._newest_with[key] = number
        return True

    def _leave(self, number: int, hit: Kept, is_last: bool) -> None:
        if self._newest_with[key := f"{hit.group}\0{hit.value}"] == number:
            del self._newest_with[key]
            super()._leave(number, hit, is_last)


class _Ordered(Window):
    """For each step it keeps the run of hits up to that step that began last, and so lasts longest.

    The total is the length of the run that the group's newest hit ends.
    """

    def __init__(self, shape: Shape, output: Output) -> None:
        super().__init__(shape, output)
        self._runs: dict[str, list[tuple[int, ...]]] = {}

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + _GROUP_BYTES // 2 * len(self._runs)

    def total(self, group: str) -> tuple[int, int]:
        return len(self._newest_run(group)), 1

    def evidence(self, group: str) -> list[Kept]:
        return list(map(self._hit, self._newest_run(group)))

    def _newest_run(self, group: str) -> tuple[int, ...]:
        for run in self._runs[group]:
            if run[-1] == self._newest[group]:
                return run
        return ()

    def _enter(self, number: int, hit: Kept) -> bool:
        step, runs = ord(_token(hit)), self._runs.get(hit.group, ())
        if step and (step > len(runs) or runs[step - 1][0] < self._first):
            return False  # a step out of turn can never count
        run = (*runs[step - 1], number) if step else (number,)
        self._runs.setdefault(hit.group, [])[step : step + 1] = [run]
        return True

    def _leave(self, number: int, hit: Kept, is_last: bool) -> None:
        if is_last:
            self._runs.pop(hit.group, None)


_KINDS: dict[str, type[Window]] = {
    "event_count": Window,
    "value_count": _Distinct,
    "temporal": _Distinct,
    "value_sum": _Sum,
    "value_avg": _Sum,
    "temporal_ordered": _Ordered,
}


def new_window(shape: Shape, output: Output) -> Window:
    return _KINDS[shape.type](shape, output)


def saved_windows(saved: Saved, output: Output) -> Iterator[Window]:
    for shape in entries_under(saved, _SHAPES, Shape):
        window = new_window(shape, output)
        window.restore(saved)
        yield window
