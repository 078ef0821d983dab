"""Reads and writes ordinary events in one pass, several times as fast as a check followed by fastavro.

Both return None for anything unusual or wrong. The caller then uses fastavro, and reports any error.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from sealtrail.base.varint import decode_long, encode_long
from sealtrail.errors import FormatError

_DOUBLE = struct.Struct("<d")
_SMALL_LONGS = [encode_long(number) for number in range(1024)]


class _UnusualError(FormatError):
    def __init__(self) -> None:
        super().__init__("it is not in the usual encoding")


_GIVING_UP = (FormatError, LookupError, TypeError, UnicodeError, struct.error)


class _Form(NamedTuple):
    read: Callable[[bytes, int], tuple[Any, int]]  # returns the value, and the position after it
    write: Callable[[Any], bytes]


class FastReader:
    def __init__(self, fields: list[dict[str, Any]]) -> None:
        self._steps = [(field["name"], _form(field["type"]).read) for field in fields]
        # Most fields are empty, which is one zero byte. So each event starts as a copy of an all-empty one.
        self._blank: dict[str, Any] | None
        try:
            self._blank = {name: read(b"\0", 0)[0] for name, read in self._steps}
        except _GIVING_UP:
            self._blank = None
        self._lists = [name for name, read in self._steps if read is read_texts]

    def read(self, data: bytes, position: int) -> dict[str, Any] | None:
        """The fields, if `data` holds exactly them from `position` on."""
        if self._blank is None or len(self._blank) != len(self._steps):  # or a name repeats
            return None
        event = self._blank.copy()
        for name in self._lists:
            event[name] = []
        try:
            for name, read in self._steps:
                if not (first := data[position]):
                    position += 1
                elif read is read_text and not first & 0x81:  # a length of one byte, and not negative
                    start = position + 1
                    position = start + (first >> 1)
                    event[name] = data[start:position].decode()
                else:
                    event[name], position = read(data, position)
        except _GIVING_UP:
            return None
        return event if position == len(data) else None


class FastWriter:
    def __init__(self, prefix: bytes, fields: list[dict[str, Any]]) -> None:
        self._places = {
            field["name"]: (place, _form(field["type"]).write) for place, field in enumerate(fields, 1)
        }
        self._places["kind"] = (0, lambda _: prefix)
        # A missing field stays None, and fails the join.
        self._defaults: list[Any] = [None] * len(self._places)
        for field in fields:
            place, write = self._places[field["name"]]
            self._defaults[place] = write(field["default"]) if "default" in field else None

    def write(self, event: Mapping[str, Any]) -> bytes | None:
        parts, places = self._defaults.copy(), self._places
        try:
            for name, value in event.items():
                place, write = places[name]
                parts[place] = write(value)
            return b"".join(parts)
        except _GIVING_UP:
            return None


def _form(avro: Any) -> _Form:
    match avro:
        case "string":
            return _Form(read_text, write_text)
        case "long" | {"type": "long"}:
            return _Form(decode_long, _write_long)
        case "double":
            return _Form(_read_double, _write_double)
        case "boolean":
            return _Form(_read_boolean, _write_boolean)
        case ["null", "double" | "long" as other]:
            return _nullable(_form(other))
        case {"type": "array", "items": "string"}:
            return _Form(read_texts, write_texts)
        case {"type": "enum", "symbols": symbols} if len(symbols) <= 64:  # each index is one byte
            return _enum(symbols)
    return _Form(_give_up, _give_up)


def _give_up(*_: object) -> NoReturn:
    raise _UnusualError


def read_text(data: bytes, position: int) -> tuple[str, int]:
    size, start = decode_long(data, position)
    if not 0 <= size <= len(data) - start:
        raise _UnusualError
    return data[start : start + size].decode(), start + size


def write_text(text: object) -> bytes:
    if type(text) is not str:
        raise _UnusualError
    size = len(data := text.encode())
    return (_SMALL_LONGS[size] if size < 1024 else encode_long(size)) + data


def read_texts(data: bytes, position: int) -> tuple[list[str], int]:
    """A list in one block, as it is written here."""
    count, position = decode_long(data, position)
    texts = []
    for _ in range(count):
        text, position = read_text(data, position)
        texts.append(text)
    if count < 0 or (count and data[position]):
        raise _UnusualError
    return texts, position + 1 if count else position


def write_texts(texts: object) -> bytes:
    if type(texts) is not list:
        raise _UnusualError
    return b"".join([_write_long(len(texts)), *map(write_text, texts), b"\0"]) if texts else b"\0"


def _write_long(number: object) -> bytes:
    if type(number) is not int or not -(2**63) <= number < 2**63:
        raise _UnusualError
    return _SMALL_LONGS[number] if 0 <= number < 1024 else encode_long(number)


def _read_double(data: bytes, position: int) -> tuple[float, int]:
    return _DOUBLE.unpack_from(data, position)[0], position + _DOUBLE.size


def _write_double(number: object) -> bytes:
    return _DOUBLE.pack(number) if type(number) is float else _give_up()


def _read_boolean(data: bytes, position: int) -> tuple[bool, int]:
    return (False, True)[data[position]], position + 1


def _write_boolean(value: object) -> bytes:
    return b"\1" if value is True else b"\0" if value is False else _give_up()


def _nullable(other: _Form) -> _Form:
    def read(data: bytes, position: int) -> tuple[Any, int]:
        if data[position] == 2:
            return other.read(data, position + 1)
        return _give_up() if data[position] else (None, position + 1)

    return _Form(read, lambda value: b"\0" if value is None else b"\2" + other.write(value))


def _enum(symbols: list[str]) -> _Form:
    by_byte = {index * 2: symbol for index, symbol in enumerate(symbols)}
    by_symbol = {symbol: bytes([byte]) for byte, symbol in by_byte.items()}
    return _Form(
        lambda data, position: (by_byte[data[position]], position + 1),
        lambda symbol: by_symbol[symbol] if type(symbol) is str else _give_up(),
    )
