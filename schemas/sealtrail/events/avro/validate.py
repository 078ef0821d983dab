"""Checks that bytes are exactly one Avro value, before fastavro reads them.

fastavro accepts trailing bytes, overlong numbers and negative indexes, which other readers refuse or read
differently. An event must say the same thing to everyone.
"""

from collections.abc import Callable
from typing import Any

from sealtrail.base.varint import decode_long
from sealtrail.errors import FormatError

Skip = Callable[[bytes, int], int]


def checker(schema: Any) -> Callable[[bytes, int], None]:
    skip = _skipper(schema, {})

    def check(data: bytes, start: int) -> None:
        try:
            end = skip(data, start)
        except IndexError:
            raise FormatError("it is cut short") from None
        if end != len(data):
            raise FormatError("it is cut short" if end > len(data) else "bytes follow its end")

    return check


def _skipper(schema: Any, named: dict[str, Skip]) -> Skip:
    if isinstance(schema, str):
        return _PRIMITIVES.get(schema) or named[schema.rpartition(".")[2]]
    if isinstance(schema, list):
        return _one_of([_skipper(branch, named) for branch in schema])
    match schema["type"]:
        case "array":
            return _blocks(_skipper(schema["items"], named))
        case "map":
            return _blocks(_in_turn([_text, _skipper(schema["values"], named)]))
        case "record":
            skip = _in_turn([_skipper(field["type"], named) for field in schema["fields"]])
        case "enum":
            skip = _one_of([_fixed(0)] * len(schema["symbols"]))
        case "fixed":
            skip = _fixed(schema["size"])
        case primitive:
            return _skipper(primitive, named)
    named[schema["name"].rpartition(".")[2]] = skip
    return skip


def _number(data: bytes, position: int) -> int:
    return decode_long(data, position)[1]


def _text(data: bytes, position: int) -> int:
    first = data[position]
    if not first & 0x81:  # one byte and not negative: most lengths
        return position + 1 + (first >> 1)
    size, position = decode_long(data, position)
    if size < 0:
        raise FormatError("a length is negative")
    return position + size


def _boolean(data: bytes, position: int) -> int:
    if data[position] > 1:
        raise FormatError("a boolean is neither 0 nor 1")
    return position + 1


def _fixed(size: int) -> Skip:
    return lambda _, position: position + size


def _in_turn(parts: list[Skip]) -> Skip:
    def skip(data: bytes, position: int) -> int:
        for part in parts:
            position = part(data, position)
        return position

    return skip


def _one_of(branches: list[Skip]) -> Skip:
    def skip(data: bytes, position: int) -> int:
        index, position = decode_long(data, position)
        if not 0 <= index < len(branches):
            raise FormatError("an index is out of range")
        return branches[index](data, position)

    return skip


def _blocks(item: Skip) -> Skip:
    def skip(data: bytes, position: int) -> int:
        while True:
            count, position = decode_long(data, position)
            if count == 0:
                return position
            size, position = decode_long(data, position) if count < 0 else (None, position)
            start = position
            for _ in range(min(abs(count), len(data))):
                position = item(data, position)
            if position - start < abs(count) or size not in (None, position - start):
                raise FormatError("a list's size is wrong")

    return skip


_PRIMITIVES: dict[str, Skip] = {
    "null": _fixed(0),
    "boolean": _boolean,
    "int": _number,
    "long": _number,
    "float": _fixed(4),
    "double": _fixed(8),
    "bytes": _text,
    "string": _text,
}
