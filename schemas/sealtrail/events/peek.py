"""Two ways to read only the leading fields of an event, which are all that most rules need.

`peek_fields` uses a regular expression, and is several times as fast as decoding. It matches only events with
short names and short lists. `decode_partial` reads the others.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from io import BytesIO
from typing import Any, cast

import fastavro

from sealtrail.base.varint import encode_long
from sealtrail.events.schema import PREFIX_BYTES, SHARED_FIELDS, Event, known_schemas, schema_of

Matcher = Callable[..., re.Match[bytes] | None]

ASCII, ANY_BYTE = rb"[\0-\x7f]", b"."
_LIKELIEST_SIZES = (0, 36)  # nothing, and a UUID
_LONG = rb"[\0-\x7f]|[\x80-\xff]{1,8}[\1-\x7f]"


@cache
def peek_fields(*taken: str, empty: tuple[str, ...] = ()) -> Matcher:
    """Matches a tool call up to the last field named, if the lists in `empty` are so.

    Its groups are the `taken` fields, still encoded. It agrees with `decode_partial`.
    """
    schema = schema_of("tool_call")
    last = max(place for place, field in enumerate(schema.fields) if field["name"] in (*taken, *empty))
    return matcher_of(schema.fields, range(last + 1), ANY_BYTE, taken, empty, schema.prefix)


def text_of(encoded: bytes) -> str:
    return encoded[1 if encoded[0] < 0x80 else 2 :].decode(errors="replace")


def symbols_of(name: str) -> dict[bytes, str]:
    """What each encoded value of one of a tool call's enums means."""
    [symbols] = [field["type"]["symbols"] for field in schema_of("tool_call").fields if field["name"] == name]
    return {encode_long(index): symbol for index, symbol in enumerate(symbols)}


def matcher_of(
    fields: Sequence[dict[str, Any]],
    places: Sequence[int],
    letter: bytes,
    taken: Collection[str] = (),
    empty: Collection[str] = (),
    prefix: bytes = b"",
) -> Matcher:
    """Matches the fields at these places, where `letter` is what a text's bytes may be."""
    pattern = re.escape(prefix)
    for place in places:
        name, avro = fields[place]["name"], fields[place]["type"]
        # Each allowed length adds to the time to compile, so only the ids may be long.
        text = _text(128 if place < SHARED_FIELDS else 64, letter)
        part = rb"\0" if name in empty else _pattern(avro, text)
        pattern += (b"(%b)" if name in taken else b"(?:%b)") % part
    return re.compile(pattern, re.DOTALL).match


def _pattern(avro: Any, text: bytes) -> bytes:
    """No two alternatives start alike, so a match that fails tries nothing twice."""
    match avro:
        case "string":
            return text
        case "long" | {"type": "long"}:
            return _LONG
        case "double":
            return b".{8}"
        case "boolean":
            return rb"[\0\1]"
        case ["null", other]:
            return rb"\0|\x02(?:%b)" % _pattern(other, text)
        case {"type": "enum", "symbols": symbols}:
            return b"|".join(re.escape(encode_long(index)) for index in range(len(symbols)))
        case {"type": "array", "items": "string"}:
            return rb"\0|\x02(?:%b)\0|\x04(?:%b){2}\0" % (text, text)
    return b"(?!)"


@cache
def _text(limit: int, letter: bytes) -> bytes:
    sizes = sorted(range(limit), key=lambda size: size not in _LIKELIEST_SIZES)
    return b"|".join(re.escape(encode_long(n)) + (b"%b{%d}" % (letter, n) if n else b"") for n in sizes)


_PARTIAL_KINDS = ("tool_call", "credential_access")


def decode_partial(value: bytes | None, through: str = "credential_handles_used") -> Event | None:
    """The `kind`, and the fields up to `through`, of a tool call or credential access. Else None.

    It also reads some events that the strict codec refuses, so that an agent cannot hide a call from the
    rules by damaging a later field or by sending text that is not UTF-8.
    """
    if not value or (head := _leading_schemas(through).get(value[:PREFIX_BYTES])) is None:
        return None
    kind, schema = head
    buffer = BytesIO(value)
    buffer.seek(PREFIX_BYTES)
    try:
        event = cast(Event, fastavro.schemaless_reader(buffer, schema, handle_unicode_errors="replace"))
    except Exception:  # fastavro's errors share no base class
        return None
    event["kind"] = kind
    return event


@cache
def _leading_schemas(through: str) -> dict[bytes, tuple[str, Any]]:
    heads = {}
    for prefix, schema in known_schemas().items():
        names = [field["name"] for field in schema.fields]
        if schema.kind in _PARTIAL_KINDS and through in names:
            count = names.index(through) + 1
            leading = {**schema.definition, "fields": schema.fields[:count]}
            heads[prefix] = (schema.kind, fastavro.parse_schema(leading))
    return heads
