"""Recognises the ordinary tool call by one regular expression, which is quicker than decoding its head.

Ordinary means short ASCII names, and no credential, host or secret. For the rest there is `decode_head`.
"""

import re
from collections.abc import Iterable
from functools import cache

from sealtrail.events.schema import schema_of
from sealtrail.events.varint import encode_long

_UUID_CHARS = 36
_LAST_FIELD = "secret_fingerprints"
_NAMES = ("agent_id", "tool_name")  # of under 64 characters, so that the length takes one byte
_TAKEN = (*_NAMES, "stream_id", "stream_seq", "execution_status")

# The agent, tool and status, and where `stream_id` starts and `stream_seq` ends.
Glance = tuple[str, str, str, tuple[int, int]]


def glance(value: bytes | None) -> Glance | None:
    pattern, statuses = _ordinary_call()
    if not value or (found := pattern.match(value)) is None:
        return None
    agent, _, _, tool, status = found.groups()
    return agent[1:].decode(), tool[1:].decode(), statuses[status[0] >> 1], (found.start(2), found.end(3))


@cache
def _ordinary_call() -> tuple[re.Pattern[bytes], list[str]]:
    schema = schema_of("tool_call")
    types = {field["name"]: field["type"] for field in schema.fields}
    pattern = re.escape(schema.prefix)
    for name, avro in types.items():
        match avro:
            case "string":
                part = _text_of(range(64 if name in _NAMES else 128))
            case "long" | {"type": "long"}:
                part = rb"[\0-\x7f]|[\x80-\xff]{1,8}[\1-\x7f]"
            case {"symbols": symbols}:
                part = b"|".join(re.escape(encode_long(index)) for index in range(len(symbols)))
            case _:  # a list, which must be empty
                part = rb"\0"
        pattern += (b"((?>%b))" if name in _TAKEN else b"(?>%b)") % part
        if name == _LAST_FIELD:
            break
    return re.compile(pattern), types["execution_status"]["symbols"]


def _text_of(sizes: Iterable[int]) -> bytes:
    likeliest_first = sorted(sizes, key=lambda size: size != _UUID_CHARS)
    return b"|".join(rb"%b[\0-\x7f]{%d}" % (re.escape(encode_long(size)), size) for size in likeliest_first)
