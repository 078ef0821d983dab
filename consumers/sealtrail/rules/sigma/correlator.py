"""Judges the correlations, on the hits of all partitions in the order of time."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from sealtrail.ocsf import bounded
from sealtrail.rules.processor import STEP_BACK_MS, Aggregator, Output, Record, Saved, Source, entry_of
from sealtrail.rules.sigma.episodes import LATE_MS, Episodes, Match, Opening, pointer_to
from sealtrail.rules.sigma.hits import SEPARATOR, Batch, Hit, JudgeNow, Sighting, parse_message
from sealtrail.rules.sigma.index import COMPARISONS
from sealtrail.rules.sigma.model import Correlation, Heading
from sealtrail.rules.sigma.ordering import Backlogs
from sealtrail.rules.sigma.windows import SCALE, Kept, Shape, Window, new_window, saved_windows

MAX_WINDOWS_BYTES = 256 << 20  # past this, the largest window loses its oldest hits, and an alert says so
_HITS_BETWEEN_CHECKS = 1024
_SIGNS = {
    "gt": "more than",
    "gte": "at least",
    "lt": "under",
    "lte": "at most",
    "eq": "exactly",
    "neq": "not",
}


class _Rule(NamedTuple):
    """A correlation, with what each hit needs of it at hand."""

    correlation: Correlation
    key: str
    compare: Callable[[int, int], bool]
    threshold: int
    is_temporal: bool


def _prepare(batch: Batch) -> tuple[Batch, dict[int, _Rule], bool]:
    """The last is whether one event can reach a group by two ways: by aliases, or by a chain."""
    rules = {
        number: _Rule(
            one,
            one.heading.key,
            COMPARISONS[one.operator],
            round(one.threshold * SCALE),
            one.type.startswith("temporal"),
        )
        for number, one in batch.correlations.items()
    }
    must_merge = any(
        one.depth or len({(source.group_by, source.field) for source in one.inputs}) > 1
        for one in batch.correlations.values()
    )
    return batch, rules, must_merge


class Correlator(Aggregator):
    def __init__(self, source: Source, saved: Saved, max_bytes: int = MAX_WINDOWS_BYTES) -> None:
        super().__init__()
        self._max_bytes = max_bytes
        self._backlogs = Backlogs(
            range(-source.erasable_partition_count, source.partition_count), self.output, saved
        )
        self._episodes = Episodes(self.output, saved)
        self._windows = {window.shape.key: window for window in saved_windows(saved, self.output)}
        self._clock_ms = entry_of(saved, "clock", 0)
        self._unchecked_hits = 0

    @property
    def is_waiting(self) -> bool:
        return self._backlogs.has_waiting

    def rewind(self) -> int | None:
        return self._backlogs.rewind()

    def forget_offsets(self) -> None:
        self._backlogs.forget_offsets()

    def feed(self, records: Sequence[Record]) -> None:
        for offset, _, value, _, _ in records:
            self.take(offset, value)

    def take(self, offset: int, value: bytes) -> None:
        message = parse_message(value)
        if isinstance(message, JudgeNow):
            self._backlogs.pass_all_to(message.time_ms + 1, offset)
            self._judge_before(self._backlogs.reached_ms)
            self.report_counts()
        elif message and self._backlogs.wants(offset, message):
            if message.went_back:
                self._set_back_to(message.sightings[0].time_ms if message.sightings else message.reached_ms)
            self._backlogs.add(offset, len(value), message)
            self._judge_before(self._backlogs.reached_ms)

    def judge(self, sightings: Iterable[tuple[Batch, Sighting]]) -> None:
        """Take sightings that are in order already."""
        seen = None
        prepared: dict[int, tuple[Batch, dict[int, _Rule], bool]] = {}
        for batch, seen in sightings:
            _, rules, must_merge = prepared.get(id(batch)) or prepared.setdefault(id(batch), _prepare(batch))
            if must_merge:
                self._count_merged(rules, batch, seen)
            else:
                for hit in seen.hits:
                    self._count(rules[hit[0]], batch, seen, hit)
            self._unchecked_hits += len(seen.hits)
            if self._unchecked_hits >= _HITS_BETWEEN_CHECKS:
                self._keep_within_limit(batch, seen)
        self._clock_ms = max(self._clock_ms, seen.time_ms if seen else 0)

    def close_quiet(self, time_ms: int) -> None:
        self._episodes.close_quiet(time_ms)

    def report_counts(self) -> None:
        self._episodes.report_counts()

    def drain(self) -> Output:
        self._backlogs.save()
        for window in self._windows.values():
            window.save()
        if self.output.state:
            self.output.state["clock"] = self._clock_ms
        return super().drain()

    def _judge_before(self, time_ms: int) -> None:
        self.judge(self._backlogs.take_before(time_ms))
        if time_ms > self._clock_ms:
            self._clock_ms = time_ms
            self._episodes.close_quiet(time_ms - LATE_MS)
            self._expire(time_ms - LATE_MS)

    def _expire(self, time_ms: int) -> None:
        for key, window in list(self._windows.items()):
            window.expire(time_ms)
            if window.is_empty:
                self._windows.pop(key).forget()

    def _set_back_to(self, time_ms: int) -> None:
        """Move the windows and the episodes back with the broker's clock, so that neither lasts longer."""
        if self._clock_ms - time_ms < STEP_BACK_MS // 2:  # another partition has told of this step already
            return
        self.judge(self._backlogs.take_before(math.inf))
        step_ms, self._clock_ms = self._clock_ms - time_ms, time_ms
        self._episodes.set_back_by(step_ms)
        for key, old in self._windows.items():
            hits = [msgspec.structs.replace(hit, time_ms=hit.time_ms - step_ms) for hit in old.take_all()]
            old.forget()
            self._windows[key] = new = new_window(old.shape, self.output)
            for hit in hits:
                new.add(hit)

    def _count_merged(self, rules: dict[int, _Rule], batch: Batch, seen: Sighting) -> None:
        """An event counts once for a group, however many rules or chained correlations bring it there."""
        waiting: dict[int, dict[tuple[str, float | str | None], Hit]] = {}

        def offer(number: int, group: str, value: float | str | None, slots: int, _ordinal: int = 0) -> None:
            hits, key = waiting.setdefault(number, {}), (group.lower(), value)
            _, group, _, earlier_slots, ordinal = hits.get(key) or (number, group, value, 0, len(hits))
            hits[key] = (number, group, value, slots | earlier_slots, ordinal)

        for hit in seen.hits:
            offer(*hit)
        while waiting:
            for hit in waiting.pop(min(waiting)).values():
                if self._count(rules[hit[0]], batch, seen, hit):
                    for onward in _onward(hit, batch.correlations):
                        offer(*onward)

    def _count(self, rule: _Rule, batch: Batch, seen: Sighting, hit: Hit) -> bool:
        """Returns whether the correlation's condition now holds for the hit's group."""
        correlation, key, compare, threshold, is_temporal = rule
        _, names, value, slots, ordinal = hit
        if (window := self._windows.get(key)) is None:
            window = new_window(
                Shape(key, correlation.type, correlation.span_ms, correlation.heading.title), self.output
            )
            self._windows[key] = window
        group, holds = names.lower(), False
        while slots:
            # The last step comes first, so that one event cannot be two steps in a row.
            step = slots.bit_length() - 1
            value, slots = (chr(step), slots ^ 1 << step) if is_temporal else (value, 0)
            kept = Kept(
                seen.time_ms,
                group,
                value,
                batch.topic,
                batch.partition,
                seen.offset,
                seen.agent,
                seen.event_id,
            )
            if window.add(kept) and not holds:
                above, below = window.total(group)
                holds = compare(above * SCALE, threshold * below)
                if holds and correlation.heading.alerts:
                    match = _match(correlation.heading, batch, seen, group, ordinal)
                    self._episodes.add(match, partial(_opening, correlation, window, names, match))
        return holds

    def _keep_within_limit(self, batch: Batch, seen: Sighting) -> None:
        self._unchecked_hits = 0
        while sum(window.size_bytes for window in self._windows.values()) > self._max_bytes:
            self._expire(seen.time_ms)
            windows = sorted(self._windows.values(), key=lambda one: (one.size_bytes, one.shape.key))
            if sum(window.size_bytes for window in windows) > self._max_bytes:
                windows[-1].drop_a_page()
                shape = windows[-1].shape
                self._episodes.add_loss(
                    _match(Heading(shape.key, shape.title, ""), batch, seen, "", 0),
                    "the windows are full, so it forgets its oldest events early. Narrow it, or shorten its "
                    "timespan.",
                )


def _onward(hit: Hit, correlations: dict[int, Correlation]) -> Iterable[Hit]:
    """The hits that a correlation which holds gives to those that name it."""
    rule = correlations[hit[0]]
    names = dict(zip(rule.group_by, hit[1].split(SEPARATOR), strict=False))
    for number, parent in correlations.items():
        for slot, source in enumerate(parent.inputs if parent.depth else ()):
            if source.key == rule.heading.key:
                value = names[source.field].lower() if source.field else None
                yield number, SEPARATOR.join(names[field] for field in source.group_by), value, 1 << slot, 0


def _match(heading: Heading, batch: Batch, seen: Sighting, group: str, ordinal: int) -> Match:
    pointer = pointer_to(batch.topic, batch.partition, seen.offset, seen.event_id, seen.time_ms)
    pointer["session_id"] = bounded(seen.session)
    return Match(
        heading, batch.version, batch.limits, seen.time_ms, seen.agent, seen.session, pointer, group, ordinal
    )


def _opening(rule: Correlation, window: Window, group: str, match: Match) -> Opening:
    hits = window.evidence(group.lower())
    places = {(hit.topic, hit.partition, hit.offset): hit for hit in hits}
    evidence = [pointer_to(*place, hit.event_id, hit.time_ms) for place, hit in places.items()]
    evidence = [one for one in evidence if not one.items() <= match.pointer.items()] + [match.pointer]
    resources = list(dict.fromkeys(("agent", hit.agent) for hit in hits))
    resources += [("session", bounded(match.session))] if match.session else []
    names = dict(zip(rule.group_by, group.split(SEPARATOR), strict=False))
    shown = {field: f"hash:{name}" if field in rule.hidden else name for field, name in names.items()}
    parts = [
        f"the same {field}" if field in rule.hidden else f"{field} {name}"
        for field, name in names.items()
        if name
    ]
    message = f"{_finding(rule, *window.total(group.lower()))} within {rule.span_ms // 1000:,} s"
    message += f", for {', '.join(parts)}." if parts else "."
    return Opening(f"{rule.heading.title}: {message}", evidence, resources, shown)


def _finding(rule: Correlation, above: int, below: int) -> str:
    total = f"{above / below:,.12g}"
    if rule.type in ("value_sum", "value_avg") and rule.field in rule.hidden:
        total = f"{_SIGNS[rule.operator]} {rule.threshold:,.12g}"  # the sum of one event would quote it
    return {
        "event_count": f"{total} events matched",
        "value_count": f"{rule.field} had {total} different values",
        "value_sum": f"{rule.field} added up to {total}",
        "value_avg": f"{rule.field} averaged {total}",
        "temporal": f"{total} of its rules matched",
        "temporal_ordered": f"its {total} steps happened in order",
    }[rule.type]
