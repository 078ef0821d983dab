"""An officer's signature on an act. It is the member `sealtrail.signature` of the event's `attributes`.

It covers the control topic's id, which Kafka draws at random, so it counts in no other deployment.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from sealtrail.chain.keys import Signer
from sealtrail.officers.roster import Officers, message_of

ATTRIBUTE = "sealtrail.signature"
POLICY_PUBLISHED = "policy_published"
_SIGNED_FIELDS = ("event_id", "agent_id", "timestamp", "action", "reason", "details")

# The actions that need an officer's signature, each with how a message speaks of it.
NEED_OFFICER = {
    "erased": "erasure",
    "excised": "excision",
    "hold_released": "release of a hold",
    POLICY_PUBLISHED: "new policy",
    "resume": "end of a stop",
    "reviewed": "review",
}


class RecordedAct(NamedTuple):
    """An event of the control topic, from Kafka or from the archive."""

    event: Mapping[str, Any]
    time_ms: int  # the broker's
    topic_id: str

    @property
    def details(self) -> dict[str, Any]:
        return _members(self.event.get("details"))

    @property
    def signature(self) -> object:
        return _members(self.event.get("attributes")).get(ATTRIBUTE)

    def is_signed(self, officers: Officers) -> bool:
        if not officers or self.event.get("kind") != "operator_action":
            return False
        message = _message(self.event, self.topic_id)
        return officers.signed(self.event.get("agent_id", ""), message, self.signature, self.time_ms)

    def counts(self, officers: Officers) -> bool:
        needs_signature = self.event.get("action") in NEED_OFFICER and officers.govern(self.time_ms)
        return not needs_signature or self.is_signed(officers)


def signed_attributes(event: Mapping[str, Any], topic_id: str, signer: Signer) -> str:
    """The `attributes` for an event that is redacted already, and otherwise ready to be encoded."""
    return msgspec.json.encode({ATTRIBUTE: signer.sign(_message(event, topic_id)).hex()}).decode()


def _message(event: Mapping[str, Any], topic_id: str) -> bytes:
    return message_of("act", [topic_id, *(str(event.get(name, "")) for name in _SIGNED_FIELDS)])


def _members(text: Any) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.MsgspecError, TypeError, UnicodeError, RecursionError):
        return {}
