"""Reads a row that uses sealtrail's own field names."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from sys import float_info
from typing import Any

from sealtrail.base.times import parse_ns
from sealtrail.errors import FormatError
from sealtrail.events.schema import Event, schema_of
from sealtrail.writer.prepare import MAX_FIELD_BYTES, check_agent_id, field_shapes
from sealtrail.writer.values import add_member

_SET_BY_IMPORT = ("stream_id", "stream_seq", "captured")  # a row's own values become attributes
_NUMBER = re.compile(r"\d{9,30}(\.\d{1,30})?", re.ASCII)  # eight digits are a date
# Seconds, milliseconds, microseconds, nanoseconds: from 1973 on, their ranges do not overlap.
_NS_PER_UNIT_BELOW = ((10**11, 10**9), (10**14, 10**6), (10**17, 10**3), (2**63, 1))
_AMOUNT = re.compile(r"\d{1,15}(\.\d{1,30})?", re.ASCII)
_OUT_OF_RANGE = "it must be between the years 1678 and 2261"


def to_event(row: Mapping[str, Any], captured: str = "imported") -> Event:
    """Checks all that the writer would, so that a batch can be refused before any of it is sent."""
    given = {name: value for name, value in row.items() if value is not None}
    kind = _word(given.pop("kind", "tool_call"))
    shapes = field_shapes(kind)
    if kind == "stream_close":
        raise FormatError("a stream_close belongs to the recorder that wrote it; leave it out")
    attributes = given.pop("attributes", {})
    if not isinstance(attributes, dict):
        raise FormatError("`attributes` must be an object")
    attributes = dict(attributes)
    event: Event = {"kind": kind, "captured": captured}
    for name, value in given.items():
        if name not in shapes or name in _SET_BY_IMPORT:
            add_member(attributes, name, value)
        else:
            event[name] = read_field(kind, name, value)
    if missing := [f"`{name}`" for name in required_fields(kind) if event.get(name, "") == ""]:
        raise FormatError(f"it has no {', '.join(missing)}, which a {kind} event needs")
    check_agent_id(event["agent_id"])
    return {**event, "attributes": attributes or None}


def read_field(kind: str, name: str, value: Any) -> Any:
    """Return the value as the writer takes it, or raise FormatError."""
    if name == "timestamp":
        return read_time_ns(value)
    avro_type = _types(kind)[name]
    if isinstance(value, str) and isinstance(avro_type, list) and _AMOUNT.fullmatch(value):
        value = float(value)  # only numbers are nullable, and logs often quote them
    match avro_type:
        case "string":
            return value if name in MAX_FIELD_BYTES else _name(name, value)
        case {"symbols": symbols}:
            fits, expected = (value := _word(value)) in symbols, f"one of {', '.join(symbols)}"
        case {"type": "array"}:
            items = value if isinstance(value, list) else [value]
            fits, expected = all(isinstance(item, str) for item in items), "a list of texts"
        case ["null", "double"]:
            fits, expected = type(value) in (int, float) and abs(value) <= float_info.max, "a finite number"
        case ["null", "long"]:
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            fits, expected = type(value) is int and abs(value) < 2**63, "a whole number"
        case "boolean":
            fits, expected = isinstance(value, bool), "true or false"
        case _:
            return value
    if not fits:
        raise FormatError(f"`{name}` must be {expected}")
    return value


def read_time_ns(value: object) -> int:
    """Read ISO 8601 text, or a number of seconds, milliseconds, microseconds or nanoseconds since 1970."""
    try:
        if isinstance(value, str):
            ns = _from_epoch(Decimal(value)) if _NUMBER.fullmatch(value.strip()) else parse_ns(value)
        elif isinstance(value, int | Decimal) and not isinstance(value, bool):
            ns = _from_epoch(Decimal(value))
        elif isinstance(value, float) and math.isfinite(value):
            ns = _from_epoch(Decimal(repr(value)))
        else:
            raise FormatError("write it as text, like 2026-01-31T14:00:00Z, or as a number since 1970")
        if abs(ns) >= 2**63:
            raise FormatError(_OUT_OF_RANGE)
    except FormatError as error:
        raise FormatError(f"`timestamp` cannot be read: {error}") from None
    return ns


def _from_epoch(number: Decimal) -> int:
    if 19_000_101 <= number <= 21_991_231:
        raise FormatError("it could be a date or seconds since 1970; write it like 2026-01-31")
    for below, ns_per_unit in _NS_PER_UNIT_BELOW:
        if -below < number < below:
            return int(number * ns_per_unit)
    raise FormatError(_OUT_OF_RANGE)


@cache
def _types(kind: str) -> dict[str, Any]:
    return {field["name"]: field["type"] for field in schema_of(kind).fields}


@cache
def required_fields(kind: str) -> list[str]:
    names = (field["name"] for field in schema_of(kind).fields if "default" not in field)
    return [name for name in names if name not in ("event_id", "timestamp")]


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _name(field: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise FormatError(f"`{field}` must be text")
    return str(value)
