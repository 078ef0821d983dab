"""Limits how much a document holds. A parsed value takes many times the memory of its text."""

from sealtrail.errors import FormatError

MAX_VALUES = 1_000_000
MAX_RECORDS = 100_000
_CHUNK_BYTES = 64 << 10


class TooManyError(FormatError):
    """The document would pass in smaller parts."""


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        raise TooManyError(f"it holds more than {MAX_VALUES:,} values; send smaller batches")


def check_records(count: int, most: int) -> None:
    if count > most:
        raise TooManyError(f"it holds more than {most:,} records, scopes or resources; send smaller batches")


def count_values(json_text: bytes) -> int:
    """Counts commas and opening brackets outside strings, builds no value, and stops once past the limit."""
    text = json_text.replace(b"\\\\", b"").replace(b'\\"', b"")
    count = quotes = 0
    for start in range(0, len(text), _CHUNK_BYTES):
        pieces = text[start : start + _CHUNK_BYTES].split(b'"')
        outside = b"".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
        count += sum(map(outside.count, (b",", b"{", b"[")))
        if count > MAX_VALUES:
            break
    return count
