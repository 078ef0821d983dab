"""A reviewer's signed decision. The guard and `verify` check it with the same code.

The signature is over "sealtrail-decision-v", the version, a line feed, and the RFC 8785 JSON of the other
fields. Version 1 is signed with Ed25519, and version 2 with a passkey.
"""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Annotated, Literal, Self

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from sealtrail.base.times import NS_PER_MS
from sealtrail.chain.keys import PublicKey, Signer
from sealtrail.errors import FormatError
from sealtrail.events.content import APPROVAL_ATTRIBUTE, MAX_PASSKEY_SIGNATURE_BYTES, MAX_QUORUM
from sealtrail.events.schema import Event
from sealtrail.policy.canonical import canonical
from sealtrail.policy.model import ApprovalRule
from sealtrail.policy.passkeys import Passkey

ATTRIBUTE = APPROVAL_ATTRIBUTE  # in `attributes` of the intent that used it
# Beside it. Unlike the decision it is content, so after an excision `call_hash` confirms no guess.
SALT_ATTRIBUTE = "sealtrail.call_salt"
MAX_CLOCK_LEAD_MS = 300_000  # how far the reviewer's clock may be ahead of the agent's
_ED25519_SIGNATURE_BYTES = 64

Verdict = Literal["approved", "denied", "ran", "not_run"]
Fault = Literal["invalid", "revoked", "mismatch", "expired", "too_few"]
_Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_Time = Annotated[int, Meta(ge=0, lt=2**53)]
_Signature = Annotated[str, Meta(max_length=2 * MAX_PASSKEY_SIGNATURE_BYTES, pattern=r"\A(?:[0-9a-f]{2})*\Z")]


class Decision(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1, 2]
    approval_id: Annotated[str, Meta(max_length=64)]
    verdict: Verdict
    fingerprint: _Hash
    call_hash: _Hash
    reviewer: Annotated[str, Meta(max_length=256)]  # the key's NAME+ID
    decided_ms: _Time
    expires_ms: _Time
    signature: _Signature = ""
    reason_hash: _Hash | UnsetType = UNSET  # in version 2, where a server stands between reviewer and archive

    def __post_init__(self) -> None:
        if (self.reason_hash is UNSET) != (self.version == 1):
            raise ValueError("only version 2 has a reason_hash")
        if self.version == 1 and len(self.signature) not in (0, 2 * _ED25519_SIGNATURE_BYTES):
            raise ValueError("that is no Ed25519 signature")

    def signed_by(self, key: Signer) -> Self:
        return msgspec.structs.replace(self, signature=key.sign(self.message()).hex())

    def message(self) -> bytes:
        fields = msgspec.to_builtins(self)
        del fields["signature"]
        if self.version == 2:  # which of a person's passkeys is at hand is not known until it has signed
            fields["reviewer"] = self.reviewer.rpartition("+")[0]
        return f"sealtrail-decision-v{self.version}\n".encode() + canonical(fields)

    def is_signed_by(self, key: PublicKey) -> bool:
        return (
            self.reviewer == reviewer_name(key)
            and isinstance(key, Passkey) == (self.version == 2)
            and key.signed(self.message(), bytes.fromhex(self.signature))
        )


_Several = Annotated[list[Decision], Meta(min_length=2, max_length=MAX_QUORUM)]


def parse_decisions(value: object) -> list[Decision]:
    """Takes JSON text, or the values that it parses to: one decision, or a list of several."""
    try:
        parsed = msgspec.json.decode(value) if isinstance(value, str) else value
        return (
            msgspec.convert(parsed, _Several)
            if isinstance(parsed, list)
            else [msgspec.convert(parsed, Decision)]
        )
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        if str(error).endswith(".version`"):
            raise FormatError(
                "its format is not 1 or 2; if a newer sealtrail wrote it, upgrade this one"
            ) from None
        raise FormatError("it is not a decision") from None


def format_decisions(decisions: Sequence[Decision]) -> object:
    """A single decision stands alone, which every release can read."""
    return msgspec.to_builtins(decisions[0] if len(decisions) == 1 else list(decisions))


def person_of(reviewer: str) -> str:
    """Keys with one name are one reviewer's."""
    return reviewer.rpartition("+")[0].lower()


def reviewer_name(key: PublicKey) -> str:
    return f"{key.name}+{key.id.hex()}"


def reason_hash(reason: str, receipt_id: str | None) -> str:
    """Of the texts as they are sealed, which is after redaction."""
    return hashlib.sha256(canonical({"reason": reason, "receipt_id": receipt_id})).hexdigest()


def call_hash(sealed: Event) -> str:
    """Hashes the call as it is sealed, so an auditor needs neither the raw values nor a key."""
    call = {name: sealed.get(name, "") for name in ("agent_id", "session_id", "tool_name", "on_behalf_of")}
    try:
        arguments = json.loads(sealed.get("arguments") or "null")
    except (ValueError, RecursionError):
        raise FormatError("its arguments are not JSON") from None
    call |= {"arguments": arguments, "recipients": sealed.get("recipients", [])}
    if salt := salt_of(sealed):
        call["salt"] = salt
    return hashlib.sha256(canonical(call)).hexdigest()


def salt_of(sealed: Event) -> str:
    """Empty for a call without one."""
    attributes = sealed.get("attributes", "")
    try:
        salt = json.loads(attributes)[SALT_ATTRIBUTE] if SALT_ATTRIBUTE in attributes else ""
    except (ValueError, RecursionError, LookupError, TypeError):
        return ""
    return salt if isinstance(salt, str) else ""


def is_own(key: PublicKey, agent_ids: Collection[object]) -> bool:
    return key.name in agent_ids


def quorum_fault(
    decisions: Sequence[Decision], rule: ApprovalRule, sealed: Event, *, has_content: bool = True
) -> Fault | None:
    """Why the decisions do not allow this intent: each must, and enough people must have made them."""
    for decision in decisions:
        if fault := _fault_of(decision, rule, sealed, has_content=has_content):
            return fault
    if len({(one.approval_id, one.fingerprint, one.call_hash) for one in decisions}) > 1:
        return "mismatch"
    reviewers = {decision.reviewer for decision in decisions}
    keys = {key.raw for key in rule.reviewers if reviewer_name(key) in reviewers}
    return "too_few" if min(len(keys), len(set(map(person_of, reviewers)))) < rule.quorum else None


def _fault_of(
    decision: Decision, rule: ApprovalRule, sealed: Event, *, has_content: bool = True
) -> Fault | None:
    """Why the decision does not allow this intent, at the intent's own time.

    Without the intent's content, all is checked except that the decision is of these very arguments.
    """
    keys = [key for key in rule.reviewers if reviewer_name(key) == decision.reviewer]
    if not keys:
        return "revoked"
    keys, time_ms = list(filter(decision.is_signed_by, keys)), sealed["timestamp"] // NS_PER_MS
    agents = (sealed["agent_id"], sealed.get("parent_agent_id"))
    if not keys or decision.verdict != "approved" or is_own(keys[0], agents):
        return "invalid"
    if not any(
        key.valid_at(decision.decided_ms * NS_PER_MS) and key.valid_at(sealed["timestamp"]) for key in keys
    ):
        return "revoked"
    if has_content and decision.call_hash != call_hash(sealed):
        return "mismatch"
    end_ms = min(decision.expires_ms, decision.decided_ms + rule.expires_seconds * 1000)
    return None if decision.decided_ms - MAX_CLOCK_LEAD_MS <= time_ms < end_ms else "expired"
