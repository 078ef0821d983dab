"""Counts what a protobuf message holds before it is parsed, as the parser builds all of it at once."""

from collections import Counter
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from sealtrail.ingest.sizes import MAX_VALUES, check_records, check_values

_VARINT, _WITH_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_RECORD_DEPTH = 3  # resources, their scopes, and their records
_MAX_DEPTH = 100  # the parser's own limit


def check_counts(body: bytes, descriptor: Any, max_records: int) -> None:
    """Raises TooManyError past a limit, and DecodeError for what is no protobuf message."""
    around: list[tuple[int, dict[int, Any]]] = []
    records: Counter[Any] = Counter()
    position, end, fields, values = 0, len(body), _message_fields(descriptor), 0
    while (position < end or around) and values <= MAX_VALUES:
        if position == end:
            end, fields = around.pop()
            continue
        values += 1
        tag, position = _varint(body, position)
        inner = None
        if tag & 7 == _WITH_LENGTH:
            length, position = _varint(body, position)
            inner = fields.get(tag >> 3)
        elif tag & 7 == _VARINT:
            length, position = 0, _varint(body, position)[1]
        elif (length := _FIXED_BYTES.get(tag & 7, 0)) == 0:
            raise DecodeError
        if position + length > end or len(around) > _MAX_DEPTH:
            raise DecodeError
        if inner is not None and len(around) < _RECORD_DEPTH and inner.name != "KeyValue":
            records[inner] += 1
            check_records(records[inner], max_records)
        if inner is not None and length:
            around.append((end, fields))
            end, fields = position + length, _message_fields(inner)
        else:
            values += inner is not None  # an empty message counts twice, as `{},` does in JSON
            position += length
    check_values(values)


@cache
def _message_fields(descriptor: Any) -> dict[int, Any]:
    return {field.number: field.message_type for field in descriptor.fields if field.message_type}


def _varint(body: bytes, position: int) -> tuple[int, int]:
    if position < len(body) and body[position] < 0x80:
        return body[position], position + 1
    number = 0
    for index, byte in enumerate(body[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise DecodeError
