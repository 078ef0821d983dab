"""Any Python value as plain JSON values. Nothing here raises, or consumes an iterator."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from sealtrail.events.marks import cut_mark

MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # lists that share their parts can unfold to any size
MAX_NUMBER_BITS = 1024  # JSON parsers refuse numbers of thousands of digits

Json = Any


class Converter:
    """Converts one value. `complete` turns false if a limit left part of it unread."""

    def __init__(self) -> None:
        self.complete = True
        self._values_left = MAX_VALUES
        self._open: set[int] = set()

    def convert(self, value: object) -> Json:
        self._values_left -= 1
        if type(value) is str:
            return value if value.isascii() else utf8_text(value)
        if value is None or value is True or value is False:
            return value
        if type(value) is int and value.bit_length() <= MAX_NUMBER_BITS:
            return value
        if (identity := id(value)) in self._open:
            return "[cycle]"
        if len(self._open) > MAX_DEPTH:
            return self._unread(f"nested deeper than {MAX_DEPTH}")
        self._open.add(identity)
        try:
            return self._by_type(value)
        except Exception:  # the value's own code failed, and its message may hold the value
            self.complete = False
            return f"[unreadable {type(value).__name__}]"
        finally:
            self._open.discard(identity)

    def _by_type(self, value: Any) -> Json:
        if isinstance(value, dict):
            return self._object(list(value.items()))
        if isinstance(value, tuple) and hasattr(value, "_fields"):  # the names say which value is a password
            return self._object(zip(value._fields, value, strict=True))
        match value:
            case Enum():
                return self.convert(value.value)
            case int():
                return int(value) if value.bit_length() <= MAX_NUMBER_BITS else hex(value)
            case float():
                return float(value) if math.isfinite(value) else str(Decimal(value))
            case list() | tuple() | deque():
                return self._array(value)
            case str():
                return utf8_text(str.__str__(value))
            case bytes() | bytearray() | memoryview():
                return {"$bytes": bytes(value).decode(errors="backslashreplace")}
            case date() | time():
                return value.isoformat()
            case Decimal() | UUID() | PurePath() | timedelta():
                return utf8_text(str(value))
            case Mapping():
                return self._object(value.items())
            case Set():
                return sorted(self._array(value), key=str)
            case BaseException():
                return utf8_text(f"{type(value).__name__}: {value}".removesuffix(": "))
        if dataclasses.is_dataclass(type(value)):
            shown = (field.name for field in dataclasses.fields(value) if field.repr)
            return self._object((name, getattr(value, name)) for name in shown)
        if hasattr(type(value), "model_dump"):  # pydantic
            return self.convert(value.model_dump())
        return utf8_text(repr(value))

    def _array(self, items: Iterable[object]) -> list[Json]:
        array = []
        for item in items:
            if self._values_left <= 0:
                array.append(self._unread(f"more than {MAX_VALUES} values"))
                break
            array.append(self.convert(item))
        return array

    def _object(self, pairs: Iterable[tuple[object, object]]) -> dict[str, Json]:
        members: dict[str, Json] = {}
        for key, item in pairs:
            if self._values_left <= 0:
                add_member(members, "$cut", self._unread(f"more than {MAX_VALUES} values"))
                break
            add_member(members, str(self.convert(key)), self.convert(item))
        return members

    def _unread(self, why: str) -> str:
        self.complete = False
        return cut_mark(why)


def add_member(members: dict[str, Json], name: str, value: Json) -> None:
    """Never overwrites: the keys 1 and "1" are both kept."""
    while name in members:
        name = f"{name}#{len(members)}"
    members[name] = value


def utf8_text(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
