"""What matchers send to the correlator. It holds no text that is content, but a keyed hash in its place."""

from typing import Annotated

import msgspec
from msgspec import Struct

from sealtrail.policy.model import EpisodeLimits
from sealtrail.rules.sigma.model import Correlation

SEPARATOR = "\0"  # a group is its fields' values, joined by this

# A correlation's number; the group; the value; one bit for each of the correlation's rules that matched; and
# how many hits of this correlation the event had before this one.
Hit = tuple[int, str, float | str | None, int, int]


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
    partition_index: int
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
