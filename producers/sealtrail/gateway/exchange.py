"""What the server hands to a route, and what it gets back."""

from typing import NamedTuple

from sealtrail.events.schema import Event
from sealtrail.gateway.limits import RateLimiter
from sealtrail.gateway.tokens import Caller
from sealtrail.ingest.conversations import ConversationFilter

JSON = "application/json"
PROTOBUF = "application/x-protobuf"


class GatewayRequest(NamedTuple):
    caller: Caller
    allowance: RateLimiter
    body: bytes
    content_type: str
    idempotency_key: str | None
    conversations: ConversationFilter


class Accepted(NamedTuple):
    events: list[Event]
    reply: bytes  # sent once Kafka has acknowledged every event
