"""Judges the correlations, on the hits of all partitions in the order of time."""

import math
from collections.abc import Iterable, Sequence

import msgspec

from sealtrail.ocsf import bounded
from sealtrail.rules.processor import STEP_BACK_MS, Aggregator, Output, Record, Saved, Source, entry_of
from sealtrail.rules.sigma.episodes import LATE_MS, Episodes, Match, Opening, pointer_to
from sealtrail.rules.sigma.hits import TOKEN_BYTES, Batch, Hit, JudgeNow, Sighting, parse_message
from sealtrail.rules.sigma.index import COMPARISONS
from sealtrail.rules.sigma.lanes import Lanes
from sealtrail.rules.sigma.model import Correlation, Heading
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


class Correlator(Aggregator):
    def __init__(self, source: Source, saved: Saved, max_bytes: int = MAX_WINDOWS_BYTES) -> None:
        super().__init__()
        self._max_bytes = max_bytes
        self._lanes = Lanes(
            range(-source.erasable_partition_count, source.partition_count), self.output, saved
        )
        self._episodes = Episodes(self.output, saved)
        self._windows = {window.shape.key: window for window in saved_windows(saved, self.output)}
        self._headings: dict[str, Heading] = {}
        self._clock_ms = entry_of(saved, "clock", 0)
        self._unchecked_hits = 0

    @property
    def is_waiting(self) -> bool:
        return self._lanes.has_waiting

    def rewind(self) -> int | None:
        return self._lanes.rewind()

    def forget_offsets(self) -> None:
        self._lanes.forget_offsets()

    def feed(self, records: Sequence[Record]) -> None:
        for offset, _, value, _, _ in records:
            self.take(offset, value)

    def take(self, offset: int, value: bytes) -> None:
        message = parse_message(value)
        if isinstance(message, JudgeNow):
            self._lanes.pass_all_to(message.time_ms + 1, offset)
            self._judge_before(self._lanes.reached_ms)
            self.report_counts()
        elif message and self._lanes.wants(offset, message):
            if message.went_back:
                self._set_back_to(message.sightings[0].time_ms if message.sightings else message.reached_ms)
            self._lanes.add(offset, len(value), message)
            self._judge_before(self._lanes.reached_ms)

    def judge(self, sightings: Iterable[tuple[Batch, Sighting]]) -> None:
        """Take sightings that are in order already."""
        for batch, sighting in sightings:
            self._clock_ms = max(self._clock_ms, sighting.time_ms)
            hits = sighting.hits
            self._unchecked_hits += len(hits)
            if len(hits) == 1 and len(batch.correlations) == 1:
                self._count(batch, sighting, hits[0], 0)
            else:
                self._count_several(batch, sighting)
            if self._unchecked_hits >= _HITS_BETWEEN_CHECKS:
                self._keep_within_limit(batch, sighting)

    def close_quiet(self, time_ms: int) -> None:
        self._episodes.close_quiet(time_ms)

    def report_counts(self) -> None:
        self._episodes.report_counts()

    def drain(self) -> Output:
        self._lanes.save()
        for window in self._windows.values():
            window.save()
        if self.output.state:
            self.output.state["clock"] = self._clock_ms
        return super().drain()

    def _judge_before(self, time_ms: int) -> None:
        self.judge(self._lanes.take_before(time_ms))
        if time_ms > self._clock_ms:
            self._clock_ms = time_ms
            self._episodes.close_quiet(time_ms - LATE_MS)
            self._expire(time_ms - LATE_MS)

    def _expire(self, time_ms: int) -> None:
        for key, window in list(self._windows.items()):
            window.expire(time_ms)
            if window.is_empty:
                self._windows.pop(key).forget()
                self._headings.pop(key, None)

    def _set_back_to(self, time_ms: int) -> None:
        """Move the windows and the episodes back with the broker's clock, so that neither lasts longer."""
        if self._clock_ms - time_ms < STEP_BACK_MS // 2:  # another partition has told of this step already
            return
        self.judge(self._lanes.take_before(math.inf))
        step_ms, self._clock_ms = self._clock_ms - time_ms, time_ms
        self._episodes.set_back_by(step_ms)
        for key, old in self._windows.items():
            hits = [msgspec.structs.replace(hit, time_ms=hit.time_ms - step_ms) for hit in old.take_all()]
            old.forget()
            self._windows[key] = new = new_window(old.shape, self.output)
            for hit in hits:
                new.add(hit)

    def _count_several(self, batch: Batch, sighting: Sighting) -> None:
        """An event counts once for a group, however many rules or chained correlations bring it there."""
        waiting: dict[int, dict[tuple[bytes, float | bytes | None], Hit]] = {}

        def offer(hit: Hit) -> None:
            number, group, value, slots, names = hit
            if (same := waiting.setdefault(number, {}).get((group, value))) is not None:
                hit = (number, group, value, slots | same[3], names)
            waiting[number][group, value] = hit

        for hit in sighting.hits:
            offer(hit)
        while waiting:
            for ordinal, hit in enumerate(waiting.pop(min(waiting)).values()):
                if self._count(batch, sighting, hit, ordinal):
                    for onward in _onward(hit, batch.correlations):
                        offer(onward)

    def _count(self, batch: Batch, seen: Sighting, hit: Hit, ordinal: int) -> bool:
        """Returns whether the correlation's condition now holds for the hit's group."""
        number, group, value, slots, names = hit
        rule = batch.correlations[number]
        if (window := self._windows.get(key := rule.heading.key)) is None:
            window = self._windows[key] = new_window(Shape(key, rule.type, rule.span_ms), self.output)
        self._headings[key] = rule.heading
        window.expire(seen.time_ms)
        kept = Kept(
            seen.time_ms, group, value, batch.topic, batch.partition, seen.offset, seen.agent, seen.event_id
        )
        compare, threshold, holds = COMPARISONS[rule.operator], round(rule.threshold * SCALE), False
        # The last step comes first, so that one event cannot be two steps in a row.
        steps = range(slots.bit_length() - 1, -1, -1) if rule.type.startswith("temporal") else (None,)
        for step in steps:
            if step is not None:
                if not slots >> step & 1:
                    continue
                kept = msgspec.structs.replace(kept, value=bytes([step]))
            if window.add(kept) and not holds:
                above, below = window.total(group)
                holds = compare(above * SCALE, threshold * below)
                if holds and rule.heading.alerts:
                    match = _match(rule.heading, batch, seen, group.hex(), ordinal)
                    self._episodes.add(match, lambda: _opening(rule, window, group, names, match))  # noqa: B023
        return holds

    def _keep_within_limit(self, batch: Batch, seen: Sighting) -> None:
        self._unchecked_hits = 0
        while sum(window.size_bytes for window in self._windows.values()) > self._max_bytes:
            self._expire(seen.time_ms)
            windows = sorted(self._windows.values(), key=lambda one: (one.size_bytes, one.shape.key))
            if sum(window.size_bytes for window in windows) > self._max_bytes:
                windows[-1].drop_a_page()
                key = windows[-1].shape.key
                self._episodes.add_loss(
                    _match(self._headings.get(key) or Heading(key, key, ""), batch, seen, "", 0),
                    "the windows are full, so it forgets its oldest events early. Narrow it, or shorten its "
                    "timespan.",
                )


def _onward(hit: Hit, correlations: dict[int, Correlation]) -> Iterable[Hit]:
    """The hits that a correlation which holds gives to those that name it."""
    number, group, _, _, names = hit
    rule = correlations[number]

    def token(field: str) -> bytes:
        return group[rule.group_by.index(field) * TOKEN_BYTES :][:TOKEN_BYTES]

    for parent_number, parent in correlations.items():
        for slot, source in enumerate(parent.inputs if parent.depth else ()):
            if source.key == rule.heading.key:
                own_names = tuple(names[rule.group_by.index(field)] for field in source.group_by)
                value = token(source.field) if source.field else None
                yield parent_number, b"".join(map(token, source.group_by)), value, 1 << slot, own_names


def _match(heading: Heading, batch: Batch, seen: Sighting, group: str, ordinal: int) -> Match:
    pointer = pointer_to(batch.topic, batch.partition, seen.offset, seen.event_id, seen.time_ms)
    pointer["session_id"] = bounded(seen.session)
    return Match(
        heading, batch.version, batch.limits, seen.time_ms, seen.agent, seen.session, pointer, group, ordinal
    )


def _opening(
    rule: Correlation, window: Window, group: bytes, names: Sequence[str | None], match: Match
) -> Opening:
    hits = window.evidence(group)
    places = {(hit.topic, hit.partition, hit.offset): hit for hit in hits}
    evidence = [pointer_to(*place, hit.event_id, hit.time_ms) for place, hit in places.items()]
    evidence = [one for one in evidence if not one.items() <= match.pointer.items()] + [match.pointer]
    resources = list(dict.fromkeys(("agent", hit.agent) for hit in hits))
    resources += [("session", bounded(match.session))] if match.session else []
    tokens = (group[start : start + TOKEN_BYTES].hex() for start in range(0, len(group), TOKEN_BYTES))
    shown = {
        field: f"hash:{token}" if name is None else name
        for field, name, token in zip(rule.group_by, names, tokens, strict=False)
    }
    parts = [
        f"the same {field}" if name is None else f"{field} {name}"
        for field, name in zip(rule.group_by, names, strict=False)
        if name != ""
    ]
    message = f"{_finding(rule, *window.total(group))} within {rule.span_ms // 1000:,} s"
    message += f", for {', '.join(parts)}." if parts else "."
    return Opening(f"{rule.heading.title}: {message}", evidence, resources, shown)


def _finding(rule: Correlation, above: int, below: int) -> str:
    total = (
        f"{above / below:,.12g}" if rule.shows_total else f"{_SIGNS[rule.operator]} {rule.threshold:,.12g}"
    )
    return {
        "event_count": f"{total} events matched",
        "value_count": f"{rule.field} had {total} different values",
        "value_sum": f"{rule.field} added up to {total}",
        "value_avg": f"{rule.field} averaged {total}",
        "temporal": f"{total} of its rules matched",
        "temporal_ordered": f"its {total} steps happened in order",
    }[rule.type]
