"""The fields that a rule can name, and how their values are found in an event."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from sealtrail.base.text import closest
from sealtrail.base.times import format_ns
from sealtrail.errors import ConfigError
from sealtrail.events.content import ENVELOPE_FIELDS
from sealtrail.events.schema import Event, kinds, schema_of
from sealtrail.rules.sigma.model import KEYWORDS

PLACE_FIELDS = frozenset({"topic", "partition", "offset", "broker_time"})
# A recorder writes a call that runs as two events. Only one of them has each of these fields.
INTENT_FIELDS = frozenset({"arguments", "credential_handles_used", "destination_hosts"})
OUTCOME_FIELDS = frozenset({"intent_id", "result_summary", "rejection_reason", "duration_ms", "cost_usd"})
MAX_PATH_PARTS = 32
# These are plain text, which is often JSON.
_TEXTS_WITH_PARTS = ("result_summary", "prompt", "reply", "message")
_encode_json = msgspec.json.Encoder(order="sorted").encode
_decode_json = msgspec.json.Decoder().decode


@cache
def event_fields() -> dict[str, Any]:
    """The Avro type of each field of any kind."""
    types = {field["name"]: field["type"] for kind in kinds() for field in schema_of(kind).fields}
    return {**types, "kind": {"type": "enum", "symbols": kinds()}}


@cache
def json_fields() -> frozenset[str]:
    return frozenset(name for kind in kinds() for name in schema_of(kind).json_fields)


def check_field(name: str) -> None:
    root, *inner = name.split(".")
    if root not in event_fields() and root not in PLACE_FIELDS:
        meant = closest(root, [*event_fields(), *PLACE_FIELDS])
        guess = f"Did you mean `{'.'.join([meant, *inner])}`? " if meant else ""
        raise ConfigError(
            f"No event has a field `{root}`.",
            fix=f"{guess}Name fields as `sealtrail cat` prints them, and an argument as `arguments.NAME`.",
        )
    if inner and root not in json_fields() and root not in _TEXTS_WITH_PARTS:
        raise ConfigError(f"The field `{root}` has no parts, so `{name}` is never there.")
    if "" in inner or len(inner) > MAX_PATH_PARTS:
        raise ConfigError(f"The field `{name}` has an empty part, or more than {MAX_PATH_PARTS}.")


def is_content(name: str) -> bool:
    """Whether the field is free text, which can be excised, and which no alert may quote."""
    return name not in ENVELOPE_FIELDS and name not in PLACE_FIELDS and name != "kind"


class _Step:
    """A place in an event at which, or below which, a rule names a field."""

    __slots__ = ("below", "name")

    def __init__(self) -> None:
        self.name: str | None = None
        self.below: dict[str, _Step] = {}


class FieldReader:
    """Finds all the named fields of an event in one walk. A field that is not there costs nothing."""

    def __init__(self, names: Iterable[str]) -> None:
        steps: dict[tuple[str, ...], _Step] = {}
        names = set(names)
        for name in sorted(names - {KEYWORDS}):
            parts = tuple(name.split("."))
            for end in range(1, len(parts) + 1):
                step = steps.setdefault(parts[:end], _Step())
                for start in range(1, end):  # a key may itself hold dots, as OpenTelemetry's do
                    steps[parts[:start]].below[".".join(parts[start:end])] = step
            step.name = name
        roots = [(parts[0], step) for parts, step in steps.items() if len(parts) == 1]
        special = {*json_fields(), *_TEXTS_WITH_PARTS, "timestamp"}
        self._plain = [root for root, _ in roots if root not in special]
        self._special = [(root, step, root in json_fields()) for root, step in roots if root in special]
        self._has_keywords = KEYWORDS in names
        self.needs_place = bool(names & PLACE_FIELDS)

    def read(self, event: Event) -> dict[str, Any]:
        """Avro fills a field that was not given with an empty text or list, so those count as absent."""
        found, get = {}, event.get
        for name in self._plain:
            if (value := get(name)) or value == 0:
                found[name] = value
        for root, step, is_json in self._special:
            if not (value := get(root)):
                continue
            if is_json:
                value = _parsed(value)
            elif root == "timestamp":
                value = format_ns(value)
            if step.below or value is None:
                _walk(step, value, found)
            else:
                found[root] = value
        if self._has_keywords:
            found[KEYWORDS] = _all_text(event)
        return found


def _walk(step: _Step, value: Any, found: dict[str, Any]) -> None:
    if value is None:
        return
    if (name := step.name) is not None:
        if name not in found:
            found[name] = value
        elif type(earlier := found[name]) is _Several:
            earlier.append(value)
        else:
            found[name] = _Several((earlier, value))
    if not (below := step.below):
        return
    if type(value) is dict:
        for key in value:
            if key in below:
                _walk(below[key], value[key], found)
        return
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) is str and value[:64].lstrip()[:1] in ("{", "["):  # JSON inside a string
            value = _parsed(value)
        if type(value) is dict:
            for key in filter(below.__contains__, value):
                _walk(below[key], value[key], found)
        elif type(value) is list:
            for key, inner in below.items():
                if key.isdecimal() and len(key) < 10 and int(key) < len(value):
                    _walk(inner, value[int(key)], found)
            waiting.extend(reversed(value))


class _Several(list[Any]):
    """The values of a field that stands in several items of a list."""


def _parsed(text: str) -> Any:
    try:
        return _decode_json(text)
    except (ValueError, RecursionError):
        pass
    try:  # A tool may well accept NaN or half a surrogate pair, so those must not hide its arguments.
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text


def _all_text(event: Event) -> str:
    parsed = json_fields()
    texts: list[str] = []
    for name, value in event.items():
        if not value or name == "timestamp":
            continue
        if name in parsed:
            value = _parsed(value)
        if type(value) is str:
            texts.append(value)
        else:
            texts += map(text_of, leaves(value))
    return "\n".join(texts)


def items(value: Any) -> list[Any]:
    """A value as a flat list, without nulls."""
    flat, waiting = [], [value]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting.extend(reversed(value))
        elif value is not None:
            flat.append(value)
    return flat


def leaves(value: Any) -> Iterator[Any]:
    """Every text, number and boolean in a value, however deep."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting.extend(value)
        elif isinstance(value, dict):
            waiting.extend(value.values())
        elif value is not None:
            yield value


def text_of(value: Any) -> str:
    """A value as a rule would spell it: `true`, `5` for 5.0, and an object as JSON with sorted keys."""
    if type(value) is str:
        return value
    if type(value) is dict:
        try:
            return _encode_json(value).decode()
        except (ValueError, RecursionError):
            return "\n".join(map(text_of, leaves(value)))
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is float and value.is_integer():
        return str(int(value))
    return str(value)


def number_of(value: Any) -> float | None:
    """Models often put a number in quotes, so a text counts if it is one."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    try:
        return float(value) if type(value) is str else None
    except ValueError:
        return None
