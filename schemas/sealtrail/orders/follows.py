"""The header by which a recorder says whether it follows orders, and which policy its guard enforces.

Agents may write nothing but events, so it travels on one of their tool calls now and then.
"""

from functools import lru_cache
from typing import Annotated, Literal

import msgspec

from sealtrail.events.signing import Headers

HEADER = "sealtrail-follows"
REPEAT_SECONDS = 10  # a call has the header unless one of its stream had the same this shortly before

State = Literal["starting", "following", "offline", "no_topic", "no_access"]


class Follows(msgspec.Struct, frozen=True, omit_defaults=True):
    orders: State
    guard: Literal["off", "file", "published"] = "off"
    policy: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None


@lru_cache(256)
def format_follows(orders: State, guard: Literal["off", "file", "published"], policy: str | None) -> bytes:
    return msgspec.json.encode(Follows(orders, guard, policy))


def parse_follows(headers: Headers) -> Follows | None:
    for name, value in headers or ():
        if name == HEADER.encode():
            try:
                return msgspec.json.decode(value or b"", type=Follows)
            except (ValueError, RecursionError):
                break
    return None
