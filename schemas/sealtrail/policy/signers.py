"""Which keys speak for which agents, and what a record's signature is therefore worth."""

from enum import StrEnum

from sealtrail.events.signing import Headers, find_signer, signatures_in
from sealtrail.policy.model import Policy


class SignatureVerdict(StrEnum):
    UNSIGNED = "unsigned"  # and none is required: the agent's identity is only claimed
    GOOD = "good"
    MISSING = "missing"
    BAD = "bad"


def judge_signature(
    policy: Policy, agent_id: str, value: bytes, headers: Headers, time_ns: int
) -> SignatureVerdict:
    """Give the `agent_id` inside the event, as the record's key is not signed, and the broker's time."""
    own = [signer for signer in policy.signers if agent_id in signer.agents]
    signatures = signatures_in(headers)
    if not signatures:
        required = any(signer.required for signer in own)
        return SignatureVerdict.MISSING if required else SignatureVerdict.UNSIGNED
    if len(signatures) > 1:
        return SignatureVerdict.BAD
    if not own:  # a key may be handed out before the policy names it, but no named key may stray
        strayed = find_signer(signatures[0], value, (key for signer in policy.signers for key in signer.keys))
        return SignatureVerdict.BAD if strayed else SignatureVerdict.UNSIGNED
    valid = (key for signer in own for key in signer.keys if key.valid_at(time_ns))
    return SignatureVerdict.GOOD if find_signer(signatures[0], value, valid) else SignatureVerdict.BAD
