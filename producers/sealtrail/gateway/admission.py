"""Admits a caller's event, whatever its form: checks which agent it speaks for, and gives it its id."""

import hashlib
import secrets
from typing import NamedTuple

from sealtrail.events.schema import Event, kinds
from sealtrail.gateway.limits import HttpError, RateLimiter
from sealtrail.gateway.tokens import Caller
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.writer.values import add_member, utf8_text

# The other kinds may come only from a recorder, an operator or a reviewer.
AGENT_KINDS = [kind for kind in kinds() if kind not in ("stream_close", "operator_action", "approval")]
SET_BY_GATEWAY = ("event_id", "stream_id", "stream_seq", "secret_fingerprints")
NONCE_CHARS = 24
JSON = "application/json"
PROTOBUF = "application/x-protobuf"


def admit(event: Event, caller: Caller, limiter: RateLimiter, identity: bytes | None) -> Event:
    """A caller's events with the same `identity` get the same id, from any gateway."""
    agent_id = utf8_text(event["agent_id"])
    if event["kind"] not in AGENT_KINDS:
        raise HttpError(403, f"an agent may not send {event['kind']} events")
    if agent_id not in caller.agents:
        raise HttpError(403, "this token may not speak for that `agent_id`")
    if (intent_id := event.get("intent_id")) and intent_id != _event_id(intent_id[:NONCE_CHARS], agent_id):
        raise HttpError(
            400, "`intent_id` must be the `event_id` that a gateway returned for this agent's intent"
        )
    limiter.note_agent(agent_id)
    attributes = {"sealtrail.caller": caller.name}
    for name, value in (event.get("attributes") or {}).items():
        add_member(attributes, name, value)
    for name in SET_BY_GATEWAY:
        if name in event:
            add_member(attributes, name, event.pop(name))
    nonce = nonce_of(caller, identity) if identity else secrets.token_hex(NONCE_CHARS // 2)
    return {**event, "attributes": attributes, "event_id": _event_id(nonce, agent_id)}


def nonce_of(caller: Caller, identity: bytes) -> str:
    """The token is the key, so callers cannot collide, and nobody can guess redacted text from an id."""
    return caller.mac_of(identity).hex()[:NONCE_CHARS]


def derived_id(event: Event, role: str) -> str:
    """The id of an event that follows from this one. No outcome can name it as its intent."""
    return hashlib.sha256(f"{role} {event['event_id']}".encode()).hexdigest()[: len(event["event_id"])]


def _event_id(nonce: str, agent_id: str) -> str:
    """The id ends in a hash over the agent's id, so that no outcome can name another agent's intent."""
    return nonce + hashlib.sha256(utf8_text(nonce + agent_id).encode()).hexdigest()[:16]


class GatewayRequest(NamedTuple):
    caller: Caller
    limiter: RateLimiter
    body: bytes
    content_type: str
    idempotency_key: str | None
    conversations: ConversationFilter

    def require_json(self) -> None:
        if self.content_type != JSON:
            raise HttpError(415, f"Send `Content-Type: {JSON}`.")


class Reply(NamedTuple):
    status: int
    body: bytes


class Accepted(NamedTuple):
    events: list[Event]
    reply: bytes  # sent once Kafka has acknowledged every event
