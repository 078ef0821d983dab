"""A spool file's format.

    sealtrail-spool 1
    CRC32 ["BASE64 key","BASE64 value",[["header name","BASE64 value"]]]

The first line is followed by a record a line. CRC32 is 8 hex digits over the JSON after the space. The bytes
are final, so sending a record twice repeats it exactly; and damage costs only the lines that it touches.
"""

import re
import zlib

import msgspec

from sealtrail.writer.sink import Record

FIRST_LINE = b"sealtrail-spool 1\n"
MAX_LINE_BYTES = 2 << 20
_ANY_FIRST_LINE = re.compile(rb"sealtrail-spool \d+\n")
_decode = msgspec.json.Decoder(Record).decode


def format_line(record: Record) -> bytes:
    return add_checksum(msgspec.json.encode(record))


def parse_line(line: bytes) -> Record | None:
    """None for a damaged line."""
    try:
        return _decode(checked(line))
    except msgspec.DecodeError:
        return None


def is_other_version(first_line: bytes) -> bool:
    return first_line != FIRST_LINE and _ANY_FIRST_LINE.fullmatch(first_line) is not None


def add_checksum(text: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(text), text)


def checked(line: bytes) -> bytes:
    """The line's text, or nothing if its checksum fails."""
    text = line[9:].removesuffix(b"\n")
    return text if line[:9] == b"%08x " % zlib.crc32(text) else b""
