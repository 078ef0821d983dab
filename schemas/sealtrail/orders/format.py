"""The records of the two topics that carry orders. Each is one JSON object, such as:

    {"type": "stop", "id": "3f0c9a1be2d47c55", "by": "dana", "agent": "coder-*", "format": 1}

Only operators may write to the orders topic. Detectors write to the topic of session stops. Kafka cannot
limit what they write there, so readers take nothing from it but a `SessionStop`.
"""

import hashlib
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from sealtrail.chain.keys import Signer
from sealtrail.errors import FormatError
from sealtrail.officers.roster import Officers, message_of

FORMAT_VERSION = 1
MAX_NAME_CHARS = 1024  # as in an event
MAX_REASON_CHARS = 1000
MAX_HANDED_TO = 500
SESSION_STOP_MS = 7 * 86_400_000  # the longest that a detector's stop lasts, which is what its topic keeps
SESSION_STOP_PREFIX = "rule-"

# A refusal shows the id to the model, so it has no room for words.
_Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
_SessionStopId = Annotated[str, Meta(pattern=r"\Arule-[0-9a-f]{16}\Z")]
_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS)]
_Time = Annotated[int, Meta(ge=0, le=1 << 53)]
_Signatures = Annotated[tuple[str, ...], Meta(max_length=8)]


class Stop(Struct, frozen=True, tag="stop"):
    """Stops the calls that match all that it names. `session` is a whole id, and the others are patterns."""

    id: _Id
    by: _Name
    reason: Annotated[str, Meta(max_length=MAX_REASON_CHARS)] = ""
    agent: _Name | None = None
    session: _Name | None = None
    tool: _Name | None = None
    credential: _Name | None = None
    until_ms: _Time | None = None
    # A second record with the same id lists the agents and sessions to which the work had been passed on.
    handed_to: Annotated[tuple[tuple[_Name, _Name], ...], Meta(max_length=MAX_HANDED_TO)] = ()
    signatures: _Signatures = ()
    format: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if not (self.agent or self.session or self.tool or self.credential):
            raise ValueError("it names no agent, session, tool or credential")


class SessionStop(Struct, frozen=True, tag="session_stop"):
    """A detector's order. It holds no pattern, so it stops one session of one agent."""

    id: _SessionStopId
    rule: _Name
    alert: _Name
    agent: _Name
    session: _Name
    until_ms: _Time
    format: int = FORMAT_VERSION


class Resume(Struct, frozen=True, tag="resume"):
    id: _Name  # of the stop that it ends
    by: _Name
    signatures: _Signatures = ()
    format: int = FORMAT_VERSION


class PublishedPolicy(Struct, frozen=True, tag="policy"):
    sha256: str
    text: str
    by: _Name
    replaces: str | None = None  # the version that was published before it
    issued_ms: _Time = 0  # rises from one signed policy to the next, so that an old one cannot be sent again
    signatures: _Signatures = ()
    format: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if hashlib.sha256(self.text.encode()).hexdigest() != self.sha256:
            raise ValueError("its text does not match its hash")


Order = Stop | SessionStop | Resume | PublishedPolicy
OperatorsOrder = TypeVar("OperatorsOrder", Stop, Resume, PublishedPolicy)

_OPERATORS = msgspec.json.Decoder(Stop | Resume | PublishedPolicy)
_DETECTORS = msgspec.json.Decoder(SessionStop)


def format_order(order: Order) -> tuple[bytes, bytes]:
    """The record's key and value. A resume has a key of its own, so compaction keeps the stop beside it."""
    match order:
        case PublishedPolicy(signatures=[_, *_]):  # all are kept, since each names who may sign the next
            key = f"policy/{order.issued_ms}"
        case PublishedPolicy():
            key = "policy"
        case Resume():
            key = f"resume/{order.id}"
        case Stop(handed_to=[_, *_]):
            key = f"stop/{order.id}/handed-to"
        case _:
            key = f"stop/{order.id}"
    return key.encode(), msgspec.json.encode(order)


def parse_order(value: bytes | None, *, by_detector: bool) -> Order:
    """`by_detector` is for a record of the topic of session stops."""
    try:
        order: Order = (_DETECTORS if by_detector else _OPERATORS).decode(value or b"")
    except (ValueError, RecursionError):
        raise FormatError("it is no order") from None
    if order.format != FORMAT_VERSION:
        raise FormatError("a newer sealtrail wrote it")
    return order


def signed_by(signer: Signer, order: OperatorsOrder, place: str) -> OperatorsOrder:
    return msgspec.structs.replace(order, signatures=(signer.sign(_message(order, place)).hex(),))


def is_signed(order: Stop | Resume | PublishedPolicy, place: str, officers: Officers, time_ms: int) -> bool:
    return any(officers.signed(order.by, _message(order, place), one, time_ms) for one in order.signatures)


def place_of(cluster_id: str | None, topic: str) -> str:
    """Names the deployment in a signature, so that it counts in no other."""
    return f"{cluster_id or ''}/{topic}"


def _message(order: Stop | Resume | PublishedPolicy, place: str) -> bytes:
    unsigned = msgspec.json.encode(msgspec.structs.replace(order, signatures=()), order="sorted")
    return message_of("order", [place, unsigned.decode()])
