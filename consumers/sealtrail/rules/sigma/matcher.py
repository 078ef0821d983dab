"""Runs all Sigma rules over one partition. It alerts on single events, and passes correlations' hits on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import islice, product
from typing import Any, NamedTuple

import msgspec

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.errors import FormatError
from sealtrail.events.codec import decode
from sealtrail.events.content import SALT_BYTES, content_in
from sealtrail.events.peek import decode_partial
from sealtrail.events.schema import Event
from sealtrail.events.signing import Headers
from sealtrail.ocsf import bounded
from sealtrail.rules.duplicates import RecentDuplicates, find_numbering
from sealtrail.rules.processor import ClockRegression, Output, Processor, Record, Saved, Source, entry_of
from sealtrail.rules.sigma.episodes import LATE_MS, Episodes, Match, Opening, pointer_to
from sealtrail.rules.sigma.fields import FieldReader, is_content, items, number_of, text_of
from sealtrail.rules.sigma.hits import TOKEN_BYTES, Batch, Hit, Sighting
from sealtrail.rules.sigma.index import Index
from sealtrail.rules.sigma.model import Correlation, Heading, RuleSet, fields_in

MAX_HITS_PER_RULE = 256  # for one event, whose lists can put it in many groups
MAX_EVENT_BYTES = 250_000  # of its hits. A batch ends at the same size, so that it fits one Kafka record.
_MAX_ID_CHARS = 1024  # no recorder writes a longer session id, and a stop order needs all of it
_MAX_NUMBER = 1e18
_MAX_PLANS = 4096

_Token = tuple[bytes, str | None]  # a value's keyed hash, and the value unless it is content
_Group = tuple[bytes, tuple[str | None, ...], int]  # tokens, names, and at most how many bytes a hit takes


class _Use(NamedTuple):
    """How a correlation takes an event that matched some of its rules."""

    number: int
    group_by: tuple[str, ...]
    field: str | None
    is_sum: bool
    slots: int


class _Program:
    """What all the matchers of one rule set share."""

    def __init__(self, rules: RuleSet) -> None:
        self.rules = rules
        self.index = Index([one.condition for one in rules.detections])
        inputs = [source for one in rules.correlations for source in one.inputs]
        names = {name for one in rules.detections for name in fields_in(one.condition)}
        names |= {name for one in inputs for name in (*one.group_by, one.field) if name}
        self.reader = FieldReader(names)
        self.is_content = {name: is_content(name) for name in names}
        self._plans: dict[tuple[int, ...], tuple[list[Heading], list[_Use]]] = {}

    def plan(self, matched: tuple[int, ...]) -> tuple[list[Heading], list[_Use]]:
        """The rules that alert, and the correlations that take the event."""
        if (plan := self._plans.get(matched)) is None:
            headings = [self.rules.detections[number].heading for number in matched]
            keys = {heading.key for heading in headings}
            slots: dict[tuple[int, tuple[str, ...], str | None, bool], int] = defaultdict(int)
            for number, one in enumerate(self.rules.correlations):
                is_sum = one.type in ("value_sum", "value_avg")
                for slot, source in enumerate(one.inputs):
                    if source.key in keys:
                        slots[number, source.group_by, source.field, is_sum] |= 1 << slot
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            uses = [_Use(*use, bits) for use, bits in slots.items()]
            plan = self._plans[matched] = [heading for heading in headings if heading.alerts], uses
        return plan

    def with_parents(self, numbers: set[int]) -> dict[int, Correlation]:
        """These correlations, and those that they feed."""
        found: dict[int, Correlation] = {}
        keys: set[str] = set()
        for number, one in enumerate(self.rules.correlations):
            if number in numbers or (one.depth and any(source.key in keys for source in one.inputs)):
                found[number] = one
                keys.add(one.heading.key)
        return found


_program_of = lru_cache(4)(_Program)


class Matcher(Processor):
    """All matchers of a deployment need the same `hash_key`, or their groups would not meet."""

    def __init__(self, rules: RuleSet, source: Source, saved: Saved, hash_key: bytes) -> None:
        super().__init__()
        self._program = _program_of(rules)
        self._source = source
        self._hash = blake2b(digest_size=TOKEN_BYTES, key=hash_key)
        self._episodes = Episodes(self.output, saved)
        self._duplicates = RecentDuplicates(self.output, saved)
        self._clock_ms = self._reached_ms = self._sent_ms = entry_of(saved, "clock", 0)
        self._regression = ClockRegression(self._clock_ms)
        self._sightings: list[Sighting] = []
        self._used: set[int] = set()
        self._batch_bytes = 0
        self._went_back = False

    def use_rules(self, rules: RuleSet) -> None:
        if rules is not self._program.rules:
            self._send()
            self._program = _program_of(rules)

    def feed(self, records: Sequence[Record]) -> None:
        read, matches, last_ms = self._program.reader.read, self._program.index.matches, None
        for offset, time_ms, value, headers, _ in records:
            if time_ms != last_ms:
                self._move_to(last_ms := time_ms)
            if (event := self._decode(offset, time_ms, value, headers)) is None:
                continue
            found = read(event)
            if (matched := matches(found)) and not self._is_copy(offset, time_ms, value, headers):
                self._take(offset, event, found, *self._program.plan(matched))

    def feed_without_content(self, record: Record) -> list[Heading]:
        """Judge an event whose content is gone, as far as that can be. Returns the rules that cannot."""
        (offset, time_ms, value, _, _), program = record, self._program
        self._move_to(time_ms)
        if (event := self._decode(offset, time_ms, value, ())) is None:
            return []
        found = program.reader.read(event)
        matched, undecided = program.index.matches_without_content(found)
        (headings, uses), (unjudged, unsure) = program.plan(matched), program.plan(tuple(undecided))
        blind = [
            use
            for use in uses
            if any(program.is_content.get(one or "") for one in (*use.group_by, use.field))
        ]
        if matched and not self._is_copy(offset, time_ms, value, ()):
            self._take(offset, event, found, headings, [use for use in uses if use not in blind])
        affected = program.with_parents({use.number for use in (*unsure, *blind)})
        return [*unjudged, *(one.heading for one in affected.values() if one.heading.alerts)]

    def idle_until(self, time_ms: int) -> None:
        self._follow_clock(time_ms, idle=True)
        self._reached_ms = max(self._reached_ms, time_ms)
        self._episodes.close_quiet(time_ms - LATE_MS)

    def close_quiet(self, time_ms: int) -> None:
        self._episodes.close_quiet(time_ms)

    def report_counts(self) -> None:
        self._episodes.report_counts()

    def drain(self) -> Output:
        self._send()
        return super().drain()

    def _move_to(self, time_ms: int) -> None:
        self._follow_clock(time_ms, idle=False)
        if time_ms > self._clock_ms:
            self.output.state["clock"] = self._clock_ms = time_ms
            self._reached_ms = max(self._reached_ms, time_ms)
            self._episodes.close_quiet(time_ms)

    def _follow_clock(self, time_ms: int, *, idle: bool) -> None:
        if self._regression.went_back(time_ms, idle=idle):
            self._send()
            self._episodes.set_back_by(max(self._reached_ms - time_ms, 0))
            self.output.state["clock"] = self._clock_ms = self._reached_ms = time_ms
            self._went_back = True

    def _decode(self, offset: int, time_ms: int, value: bytes, headers: Headers) -> Event | None:
        event: Event | None
        try:
            event = decode(value)
        except FormatError:  # damage in one field must not hide a call
            readings = (decode_partial(value, last) for last in ("attributes", "arguments", "tool_name"))
            if (event := next(filter(None, readings), None)) is None:
                return None
        if self._source.erasable:
            event = self._source.whole(event, headers)
        if self._program.reader.needs_place:
            event.update(topic=self._source.topic, partition=self._source.partition, offset=offset)
            event["broker_time"] = format_ns(time_ms * NS_PER_MS)
        return event

    def _is_copy(self, offset: int, time_ms: int, value: bytes, headers: Headers) -> bool:
        numbering = find_numbering(value)
        for content in content_in(headers) if self._source.erasable else ():
            value += self._token(content[1 + SALT_BYTES :])  # each copy has a salt of its own
        return self._duplicates.is_copy(offset, time_ms, value, numbering)

    def _take(
        self, offset: int, event: Event, found: dict[str, Any], headings: list[Heading], uses: list[_Use]
    ) -> None:
        for heading in headings:
            match = self._match(heading, offset, event)
            self._episodes.add(match, lambda: _opening(match, event))  # noqa: B023  (called at once)
        if not uses:
            return
        hits: list[Hit] = []
        size = 0
        groups_of: dict[tuple[str, ...], list[_Group]] = {}
        for number, group_by, field, is_sum, slots in uses:
            if (groups := groups_of.get(group_by)) is None:
                groups = groups_of[group_by] = self._groups(group_by, event, found)
            values = (None,) if field is None else self._values(field, found, is_sum)
            for count, ((group, names, hit_bytes), value) in enumerate(product(groups, values)):
                if count == MAX_HITS_PER_RULE or size > MAX_EVENT_BYTES:
                    match = self._match(self._program.rules.correlations[number].heading, offset, event)
                    self._episodes.add_loss(match, "an event had too many groups or values for it to count.")
                    break
                hits.append((number, group, value, slots, names))
                size += hit_bytes
                self._used.add(number)
        if hits:
            agent, session = bounded(event["agent_id"]), bounded(event["session_id"], _MAX_ID_CHARS)
            event_id = bounded(event["event_id"])
            self._sightings.append(Sighting(self._clock_ms, offset, agent, session, event_id, hits))
            self._batch_bytes += size + 40 + 4 * (len(agent) + len(session) + len(event_id))
            if self._batch_bytes > MAX_EVENT_BYTES:
                self._send(self._clock_ms)

    def _match(self, heading: Heading, offset: int, event: Event) -> Match:
        source, rules, time_ms = self._source, self._program.rules, self._clock_ms
        pointer = pointer_to(source.topic, source.partition, offset, bounded(event["event_id"]), time_ms)
        pointer["session_id"] = bounded(event["session_id"])
        agent, session = bounded(event["agent_id"]), bounded(event["session_id"], _MAX_ID_CHARS)
        return Match(heading, rules.sha256, rules.episodes, time_ms, agent, session, pointer)

    def _groups(self, group_by: tuple[str, ...], event: Event, found: dict[str, Any]) -> list[_Group]:
        """One for each item of a list. None if the event lacks a field, or has all of them empty."""
        if group_by and found.keys().isdisjoint(group_by):
            return []
        choices = [self._tokens(name, found[name] if name in found else event.get(name)) for name in group_by]
        groups = []
        for chosen in islice(product(*choices), MAX_HITS_PER_RULE + 1):
            group, names, size = b"", [], 32
            for token, name in chosen:
                group += token
                names.append(name)
                size += 12 + 4 * len(name or "")
            groups.append((group, tuple(names), size))
        return groups

    def _tokens(self, field: str, value: Any) -> list[_Token]:
        """Letter case makes no difference, as everywhere in Sigma."""
        if type(value) is str:
            texts = [value]
        else:
            by_lower_case = {text.lower(): text for text in sorted(map(text_of, items(value)))}
            texts = list(islice(by_lower_case.values(), MAX_HITS_PER_RULE + 1))
        is_hidden = self._program.is_content[field]
        return [
            (self._token(text.lower().encode(errors="replace")), None if is_hidden else bounded(text))
            for text in texts
        ]

    def _token(self, data: bytes) -> bytes:
        hasher = self._hash.copy()
        hasher.update(data)
        return hasher.digest()

    def _values(self, field: str, found: dict[str, Any], is_sum: bool) -> Sequence[float | bytes | None]:
        if (value := found.get(field)) is None:
            return ()
        if not is_sum:
            return [token for token, _ in self._tokens(field, value)]
        numbers = list(_numbers(value))
        return (math.fsum(numbers),) if numbers else ()

    def _send(self, reached_ms: int | None = None) -> None:
        reached_ms = self._reached_ms if reached_ms is None else reached_ms
        if not self._sightings and reached_ms == self._sent_ms and not self._went_back:
            return
        source, rules = self._source, self._program.rules
        batch = Batch(source.topic, source.partition, source.lane, reached_ms, went_back=self._went_back)
        if self._sightings:
            batch.sightings, batch.correlations = self._sightings, self._program.with_parents(self._used)
            batch.version, batch.limits = rules.sha256, rules.episodes
        self.output.tallies.append(msgspec.msgpack.encode(batch))
        self._sightings, self._used, self._batch_bytes = [], set(), 0
        self._sent_ms, self._went_back = reached_ms, False


def _numbers(value: Any) -> Iterator[float]:
    for item in items(value):
        if (number := number_of(item)) is not None and number == number:  # NaN is not even itself
            yield float(min(max(number, -_MAX_NUMBER), _MAX_NUMBER))


def _opening(match: Match, event: Event) -> Opening:
    tool, session = bounded(event.get("tool_name", "")), bounded(match.session)
    what = f"a call of {tool}" if event["kind"] == "tool_call" else f"a {event['kind']} event"
    message = f"Agent {match.agent} matched with {what}{f' in session {session}' if session else ''}."
    resources = [(kind, name) for kind, name in (("session", session), ("tool", tool)) if name]
    return Opening(f"{match.heading.title}: {message}", [match.pointer], resources)
