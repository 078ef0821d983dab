"""A reading says who read which range, with which command. It is the `details` of an operator's action."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from sealtrail.chain.manifest import Time

ACTION = "read"
FORMAT = 1


class Reading(Struct, frozen=True):
    """It has no place for what was searched for, since that would be locked for years."""

    format: int
    command: str
    via: str  # the front end
    since: Time | None
    until: Time | None


def read_reading(event: Mapping[str, Any]) -> Reading | None:
    if (event["kind"], event.get("action")) != ("operator_action", ACTION):
        return None
    try:
        reading = msgspec.json.decode(event["details"], type=Reading)
    except (msgspec.MsgspecError, RecursionError):
        return None
    return reading if reading.format == FORMAT else None
