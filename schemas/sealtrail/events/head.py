"""Decodes only the leading fields of an event, which are all that the rules need.

It reads every event that the strict codec reads, to the same values, and also some that the codec refuses:
damage further on does not hide a call from the rules.
"""

from functools import cache
from io import BytesIO
from typing import Any, cast

import fastavro

from sealtrail.events.schema import PREFIX_BYTES, Event, known_schemas

# The kinds that the rules judge, and the last field that they need of each.
_LAST_FIELD = {"tool_call": "credential_handles_used", "credential_access": "credential_handles_used"}


def decode_head(value: bytes | None) -> Event | None:
    """The leading fields and `kind` of a tool call or credential access. None for anything else."""
    if not value or (head := _heads().get(value[:PREFIX_BYTES])) is None:
        return None
    kind, schema = head
    buffer = BytesIO(value)
    buffer.seek(PREFIX_BYTES)
    try:
        event = cast(Event, fastavro.schemaless_reader(buffer, schema))
    except Exception:  # fastavro's errors share no base class
        return None
    event["kind"] = kind
    return event


@cache
def _heads() -> dict[bytes, tuple[str, Any]]:
    heads = {}
    for prefix, schema in known_schemas().items():
        if schema.kind in _LAST_FIELD:
            count = [field["name"] for field in schema.fields].index(_LAST_FIELD[schema.kind]) + 1
            leading = {**schema.definition, "fields": schema.fields[:count]}
            heads[prefix] = (schema.kind, fastavro.parse_schema(leading))
    return heads
