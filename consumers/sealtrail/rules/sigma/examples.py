"""The section `sealtrail` of a rule: whether it stops a session, and the examples that test it."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from sealtrail.base.text import closest
from sealtrail.base.times import NS_PER_MS, parse_duration, parse_ns
from sealtrail.errors import ConfigError, FormatError
from sealtrail.events.codec import encode
from sealtrail.events.schema import Event, schema_of
from sealtrail.rules.processor import Source
from sealtrail.rules.sigma.correlator import Correlator
from sealtrail.rules.sigma.fields import INTENT_FIELDS, OUTCOME_FIELDS, PLACE_FIELDS
from sealtrail.rules.sigma.hits import JudgeNow
from sealtrail.rules.sigma.matcher import Matcher
from sealtrail.rules.sigma.model import Detection, Example, ExampleEvent, RuleSet

MAX_EXAMPLE_EVENTS = 10_000
_START_MS = 1_767_268_800_000  # noon on 2026-01-01
_ADDED_BY_CAT = {
    *PLACE_FIELDS,
    "generation",
    "record_hash",
    "previous_hash",
    "id_conflict",
    "content",
    "sealed",
}

Prepare = Callable[[Event], Event]  # what a recorder does to an event, such as redacting it
_Events = dict[str, Any] | list[dict[str, Any]]


class Extension(msgspec.Struct, forbid_unknown_fields=True):
    stop_session: bool = False
    match: list[_Events] = []
    no_match: list[_Events] = []


def extension_of(rule: Mapping[str, Any]) -> Extension:
    for key in map(str, rule):
        spelt = key.lower().replace("-", "_")
        if spelt in Extension.__struct_fields__ or (key != "sealtrail" and spelt.startswith("seal")):
            raise ConfigError(f"`{key}` means nothing here.", fix="Put it in a section `sealtrail:`.")
    try:
        return msgspec.convert(rule.get("sealtrail") or {}, Extension)
    except msgspec.ValidationError as error:
        fix = "It may have stop_session, match and no_match."
        raise ConfigError(f"Its section `sealtrail` is wrong: {error}.", fix=fix) from None


def examples_of(key: str, extension: Extension) -> list[Example]:
    examples = []
    for label, listed in (("match", extension.match), ("no_match", extension.no_match)):
        for number, events in enumerate(listed, 1):
            name = f"{label} {number}"
            try:
                listed_events = list(_events([events] if isinstance(events, dict) else events))
            except FormatError as error:
                raise ConfigError(f"Its example `{name}` is wrong: {error}.") from None
            examples.append(Example(key, name, label == "match", listed_events))
    return examples


def _events(listed: list[dict[str, Any]]) -> Iterator[ExampleEvent]:
    time_ms, count = _START_MS, 0
    for given in listed:
        fields = {
            name: value for name, value in given.items() if name not in _ADDED_BY_CAT and value is not None
        }
        times, wait_ms = fields.pop("times", 1), round(1000 * parse_duration(str(fields.pop("after", "1s"))))
        if type(times) is not int or not 0 < times <= MAX_EXAMPLE_EVENTS - count:
            raise FormatError(f"`times` must be a whole number, for at most {MAX_EXAMPLE_EVENTS:,} events")
        if given.get("broker_time") and "after" not in given:
            wanted_ms = parse_ns(str(given["broker_time"])) // NS_PER_MS
            time_ms = (max(wanted_ms, time_ms) if count else wanted_ms) - wait_ms
        schema = schema_of(str(fields.setdefault("kind", "tool_call")))
        known = {field["name"]: field for field in schema.fields}
        for name, value in fields.items():
            if name != "kind" and name not in known:
                raise FormatError(f"a {schema.kind} event has no field `{name}`{_instead(name, known)}")
            if name in schema.json_fields or (isinstance(value, dict) and known[name]["type"] == "string"):
                fields[name] = json.loads(json.dumps(value, default=str, skipkeys=True))
            elif name == "timestamp":
                fields[name] = parse_ns(str(value))
        usual = {"agent_id": "agent", "session_id": "session", "captured": "live"}
        usual |= {"tool_name": "tool", "execution_status": "success"} if schema.kind == "tool_call" else {}
        _encoded_as_it_is({"timestamp": 0, **usual, **fields})  # raises if a value has the wrong type
        for _ in range(times):
            time_ms, count = time_ms + wait_ms, count + 1
            own = {"event_id": f"event-{count}", "timestamp": time_ms * NS_PER_MS}
            yield ExampleEvent(time_ms, {**usual, **own, **fields}, "record_hash" in given)


def _instead(name: str, known: Iterable[str]) -> str:
    return f", but `{meant}`" if (meant := closest(str(name), known)) else ""


def _encoded_as_it_is(event: Event) -> bytes:
    parsed = schema_of(event["kind"]).json_fields
    texts = {
        name: json.dumps(value, ensure_ascii=False)
        for name, value in event.items()
        if name in parsed or isinstance(value, dict)
    }
    return _encoded({**event, **texts})


def _encoded(event: Event) -> bytes:
    fields = schema_of(event["kind"]).fields
    return encode({**{field["name"]: "" for field in fields if field["type"] == "string"}, **event})


def _halves(event: Event) -> list[Event]:
    """A live call that ran is an intent and an outcome."""
    ran = event.get("execution_status") in ("success", "failure") and event["captured"] == "live"
    if not ran or event.get("intent_id"):
        return [event]
    intent = {name: value for name, value in event.items() if name not in OUTCOME_FIELDS}
    outcome = {name: value for name, value in event.items() if name not in INTENT_FIELDS}
    return [
        {**intent, "execution_status": "started"},
        {**outcome, "intent_id": event["event_id"], "event_id": f"{event['event_id']}-outcome"},
    ]


def recorded(example: Example, prepare: Prepare) -> Iterator[tuple[int, bytes]]:
    """The time and value of each record that Kafka would get."""
    for time_ms, fields, is_recorded in example.events:
        if is_recorded:
            yield time_ms, _encoded_as_it_is(fields)
        else:
            yield from ((time_ms, _encoded(prepare(half))) for half in _halves(fields))


def matches(example: Example, rule_set: RuleSet, prepare: Prepare) -> bool:
    """Records the example's events, and sends them through the detectors' own matcher and correlator."""
    source, records = Source("events"), recorded(example, prepare)
    matcher, correlator = Matcher(_only(example.key, rule_set), source, {}, b""), Correlator(source, {})
    matcher.feed([(n, time_ms, value, (), value) for n, (time_ms, value) in enumerate(records)])
    output = matcher.drain()
    for offset, message in enumerate([*output.tallies, msgspec.msgpack.encode(JudgeNow(2**61))]):
        correlator.take(offset, message)
    return bool(output.alerts or correlator.drain().alerts)


def _only(key: str, rule_set: RuleSet) -> RuleSet:
    """That rule and those that feed it. It alerts, and they do not."""
    needed = {key}
    correlations = []
    for one in reversed(rule_set.correlations):
        if one.heading.key in needed:
            needed |= {source.key for source in one.inputs}
            heading = msgspec.structs.replace(one.heading, alerts=one.heading.key == key)
            correlations.append(msgspec.structs.replace(one, heading=heading))
    detections = tuple(
        Detection(msgspec.structs.replace(heading, alerts=heading.key == key), condition)
        for heading, condition in rule_set.detections
        if heading.key in needed
    )
    return RuleSet({}, detections, tuple(reversed(correlations)))
