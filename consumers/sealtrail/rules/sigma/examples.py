"""The section `sealtrail` of a rule: whether it stops a session, and the examples that test it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from sealtrail.base.times import NS_PER_MS, parse_duration, parse_ns
from sealtrail.errors import ConfigError, FormatError
from sealtrail.events.codec import encode
from sealtrail.events.schema import schema_of
from sealtrail.rules.processor import Source
from sealtrail.rules.sigma.correlator import Correlator
from sealtrail.rules.sigma.fields import PLACE_FIELDS
from sealtrail.rules.sigma.hits import JudgeNow
from sealtrail.rules.sigma.matcher import Matcher
from sealtrail.rules.sigma.model import Detection, Example, RuleSet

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
                encoded = list(_encoded([events] if isinstance(events, dict) else events))
            except FormatError as error:
                raise ConfigError(f"Its example `{name}` is wrong: {error}.") from None
            examples.append(Example(key, name, label == "match", encoded))
    return examples


def _encoded(events: list[dict[str, Any]]) -> Iterator[tuple[int, bytes]]:
    time_ms, count = _START_MS, 0
    for given in events:
        fields = {
            name: value for name, value in given.items() if name not in _ADDED_BY_CAT and value is not None
        }
        times, wait_ms = fields.pop("times", 1), round(1000 * parse_duration(str(fields.pop("after", "1s"))))
        if type(times) is not int or not 0 < times <= MAX_EXAMPLE_EVENTS - count:
            raise FormatError(f"`times` must be a whole number, for at most {MAX_EXAMPLE_EVENTS:,} events")
        schema = schema_of(str(fields.setdefault("kind", "tool_call")))
        known = {field["name"]: field for field in schema.fields}
        for name, value in fields.items():
            if name != "kind" and name not in known:
                raise FormatError(f"a {schema.kind} event has no field `{name}`")
            if name in schema.json_fields or (isinstance(value, dict) and known[name]["type"] == "string"):
                fields[name] = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
            elif name == "timestamp":
                fields[name] = parse_ns(str(value))
        usual = {"agent_id": "agent", "session_id": "session", "captured": "live"}
        usual |= {"tool_name": "tool", "execution_status": "success"} if schema.kind == "tool_call" else {}
        blank = {name: "" for name, field in known.items() if field["type"] == "string"}
        for _ in range(times):
            time_ms, count = time_ms + wait_ms, count + 1
            own = {"event_id": f"event-{count}", "timestamp": time_ms * NS_PER_MS}
            yield time_ms, encode({**blank, **usual, **own, **fields})


def matches(example: Example, rule_set: RuleSet) -> bool:
    """Sends the example's events through the matcher and the correlator that the detectors use."""
    source = Source("events")
    matcher, correlator = Matcher(_only(example.key, rule_set), source, {}, b""), Correlator(source, {})
    matcher.feed([(n, time_ms, value, (), value) for n, (time_ms, value) in enumerate(example.events)])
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
