"""What matchers send to the correlator. It holds no content: a group or a value is a keyed hash."""

from typing import Annotated

import msgspec
from msgspec import Struct

from sealtrail.policy.model import EpisodeLimits
from sealtrail.rules.sigma.model import Correlation

TOKEN_BYTES = 8  # of the keyed hash of one field's value. A group is those of its fields, joined.

# A correlation's number; the group; the value, as a number or a token; one bit for each of the correlation's
# rules that matched; and the group's values, of which those that are content are None.
Hit = tuple[int, bytes, float | bytes | None, int, tuple[str | None, ...]]


class Sighting(Struct, array_like=True, gc=False):
    """One event, and its hits."""

    time_ms: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    offset: int
    agent: str
    session: str
    event_id: str
    hits: list[Hit]


class Batch(Struct, tag="hits/1"):
    """The next sightings of one partition, with all that is needed to judge them."""

    topic: str
    partition: int
    lane: int
    reached_ms: int  # the partition has no further sighting before this
    sightings: list[Sighting] = []
    correlations: dict[int, Correlation] = {}
    version: str = ""
    limits: EpisodeLimits = EpisodeLimits()
    went_back: bool = False  # the broker's clock was set back before these


class JudgeNow(Struct, tag="judge-now/1"):
    """Says that every partition has been read up to this time. `detect --once` ends with it."""

    time_ms: int


_decode = msgspec.msgpack.Decoder(Batch | JudgeNow).decode


def parse_message(value: bytes) -> Batch | JudgeNow | None:
    try:
        message: Batch | JudgeNow = _decode(value)
    except (ValueError, RecursionError):
        return None
    return message
