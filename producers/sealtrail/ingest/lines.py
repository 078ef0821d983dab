"""Reads JSON Lines, a line at a time. No error quotes the file."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple

from sealtrail.errors import FormatError

MAX_LINE_BYTES = 16 << 20


class Line(NamedTuple):
    number: int
    size_bytes: int
    data: bytes | None  # None past MAX_LINE_BYTES


def read_lines(file: BinaryIO) -> Iterator[Line]:
    number = 0
    while data := file.readline(MAX_LINE_BYTES + 1):
        number += 1
        size = len(data)
        while size > MAX_LINE_BYTES and data and not data.endswith(b"\n"):
            data = file.readline(MAX_LINE_BYTES)
            size += len(data)
        yield Line(number, size, data if size <= MAX_LINE_BYTES else None)


def parse_line(line: Line) -> dict[str, Any] | None:
    """Return the line's object, or None for a blank line."""
    if line.data is None:
        raise FormatError(f"it is longer than {MAX_LINE_BYTES >> 20} MiB")
    try:
        text = line.data.decode("utf-8-sig").rstrip()
        if not text:
            return None
        if "\0" in text:
            raise FormatError("it holds NUL bytes, as UTF-16 does; save the file as UTF-8")
        row = _DECODER.decode(text)
        if not isinstance(row, dict):
            raise FormatError("it is not a JSON object; write one object a line")
        if isinstance(row.get("timestamp"), float):  # a float cannot hold nanoseconds
            row["timestamp"] = json.loads(text, parse_float=Decimal)["timestamp"]
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
        raise FormatError(f"it is not valid JSON ({problem}); write one object a line") from None
    except RecursionError:
        raise FormatError("it is nested too deeply") from None
    except (ValueError, ArithmeticError):
        raise FormatError("it holds a number with too many digits") from None
    return row


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise FormatError("an object has the same key twice, so one value would be lost")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
