"""Finds the arguments that the policy names, at any depth, in raw values or in sealed JSON."""

import dataclasses
from collections import deque
from collections.abc import Container, Iterator, Mapping, Set
from typing import Any

import msgspec

from sealtrail.errors import FormatError

MAX_PARTS = 1_000_000
SEQUENCES = (list, tuple, deque, Set)
_FURTHER_WORDS = ("args", "argv", "arguments")


def members_of(value: Any) -> Mapping[Any, Any] | None:
    """The members of a mapping, dataclass, struct or pydantic model, also those hidden from its repr."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return dict(value) if hasattr(type(value), "model_dump") else None


def parts_of(arguments: Any) -> Iterator[Any]:
    """Every value inside, with each object as its members."""
    waiting, parts = [arguments], 0
    while waiting:
        value = waiting.pop()
        members = None if isinstance(value, str | int | float) else members_of(value)
        yield value if members is None else members
        inner = members.values() if members is not None else value if isinstance(value, SEQUENCES) else ()
        if (parts := parts + len(inner)) > MAX_PARTS:  # this also ends a cycle
            raise FormatError(f"the arguments have more than {MAX_PARTS:,} parts")
        waiting.extend(inner)


def values_named(arguments: Any, names: Container[object]) -> Iterator[tuple[str, Any]]:
    """Each value under one of these names, or in a list there. None is an argument left out."""
    for members in parts_of(arguments):
        for name, value in members.items() if isinstance(members, Mapping) else ():
            if name in names:
                items = value if isinstance(value, SEQUENCES) else [value]
                yield from ((name, item) for item in items if item is not None)


def commands_in(arguments: Any, names: Container[object]) -> Iterator[tuple[Any, Any]]:
    """Each command, with the further words that an argument such as `args` beside it gives."""
    for members in parts_of(arguments):
        for name, value in members.items() if isinstance(members, Mapping) else ():
            if name in names and value is not None:
                yield value, [members[key] for key in _FURTHER_WORDS if key != name and members.get(key)]
