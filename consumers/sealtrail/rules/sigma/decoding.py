"""Decodes only the fields of a tool call that the rules name, in half the time that all of them take."""

import struct
from collections.abc import Callable, Collection
from itertools import groupby
from typing import Any

from sealtrail.base.varint import decode_long
from sealtrail.errors import FormatError
from sealtrail.events.avro.fast import read_texts
from sealtrail.events.codec import decode
from sealtrail.events.peek import ANY_BYTE, Matcher, decode_partial, matcher_of, symbols_of
from sealtrail.events.schema import PREFIX_BYTES, Event, schema_of

_FREE_TEXTS = ("arguments", "rejection_reason", "result_summary", "attributes")  # too long for a pattern
_ALWAYS = ("event_id", "agent_id", "session_id", "tool_name")

_Reader = Callable[[bytes], Any]


def decode_whole(value: bytes) -> Event | None:
    """Damage in one field must not hide a call, so the fields before it still count."""
    try:
        return decode(value)
    except FormatError:
        readings = (decode_partial(value, last) for last in ("attributes", "arguments", "tool_name"))
        return next(filter(None, readings), None)


class CallDecoder:
    """Any other kind of event, and any unusual call, is decoded whole."""

    def __init__(self, names: Collection[str]) -> None:
        schema, wanted = schema_of("tool_call"), {*names, *_ALWAYS}
        fields = schema.fields
        last = max(place for place, field in enumerate(fields) if field["name"] in wanted)
        self._prefix = schema.prefix
        self._blank: Event = {"kind": schema.kind}
        # A pattern for each run of short fields, with how to read those wanted; or the name of a free text.
        self._steps: list[tuple[Matcher | None, Any]] = []
        for is_free, run in groupby(range(last + 1), lambda place: fields[place]["name"] in _FREE_TEXTS):
            places = list(run)
            taken = {
                fields[place]["name"]: fields[place] for place in places if fields[place]["name"] in wanted
            }
            self._blank |= {name: _reader(field)(b"\0") for name, field in taken.items()}
            if is_free:
                self._steps += [
                    (None, n if n in wanted else None) for n in (fields[p]["name"] for p in places)
                ]
            else:
                readers = [
                    (name, None if one["type"] == "string" else _reader(one)) for name, one in taken.items()
                ]
                self._steps.append((matcher_of(fields, places, ANY_BYTE, taken), readers))

    def decode(self, value: bytes) -> Event | None:
        if not value.startswith(self._prefix):
            return decode_whole(value)
        event, position = self._blank.copy(), PREFIX_BYTES
        try:
            for match, wanted in self._steps:
                if match:
                    if (found := match(value, position)) is None:
                        return decode_whole(value)
                    position = found.end()
                    for (name, read), part in zip(wanted, found.groups()):  # noqa: B905  (a keyword is slow)
                        if part != b"\0":
                            event[name] = read(part) if read else part[1 + (part[0] >> 7) :].decode()
                elif not (size := value[position]):
                    position += 1
                else:
                    if size < 0x80:
                        size, start = size >> 1, position + 1
                    elif (high := value[position + 1]) < 0x80:
                        size, start = (size & 0x7F | high << 7) >> 1, position + 2
                    else:
                        size, start = decode_long(value, position)
                    if value[position] & 1 or (position := start + size) > len(value):
                        return decode_whole(value)
                    if wanted:
                        event[wanted] = value[start:position].decode()
        except (FormatError, IndexError, UnicodeError):
            return decode_whole(value)
        return event


def _reader(field: dict[str, Any]) -> _Reader:
    match field["type"]:
        case "string":
            return lambda part: part[1 + (part[0] >> 7) :].decode()
        case {"type": "enum"}:
            return symbols_of(field["name"]).__getitem__
        case {"type": "array"}:
            return lambda part: read_texts(part, 0)[0]
        case ["null", "double"]:
            return lambda part: struct.unpack_from("<d", part, 1)[0] if part[0] else None
    return lambda part: decode_long(part, 0)[0]
