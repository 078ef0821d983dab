"""What a policy says of one call or record.

The guard refuses a call, and the rules alert on one, by these same functions, so the two cannot disagree.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from sealtrail.events.marks import CUT_MARK
from sealtrail.events.signing import Headers, find_signer, signatures_in
from sealtrail.policy.model import Patterns, Policy, Role


def allows_tool(role: Role | None, tool_name: str) -> bool:
    """An agent with no role may use no tool, and no credential."""
    return role is not None and tool_name in role.tools


def allows_credential(role: Role | None, handle: str) -> bool:
    return role is not None and _matches_whole(role.credentials, handle)


def tool_in_scope(policy: Policy, handle: str, tool_name: str) -> bool:
    """Whether this credential may be given to this tool."""
    scope = policy.credential_scopes.get(handle)
    return scope is None or scope.tools is None or tool_name in scope.tools


def hosts_out_of_scope(policy: Policy, handle: str, hosts: Iterable[str]) -> list[str]:
    """Those of `hosts` to which this credential may not be sent, each once."""
    scope = policy.credential_scopes.get(handle)
    if scope is None or scope.hosts is None:
        return []
    return [host for host in dict.fromkeys(hosts) if not _matches_whole(scope.hosts, host.lower())]


def _matches_whole(patterns: Patterns, name: str) -> bool:
    """Not even `*` matches a name that the recorder had to cut, since nobody knows what it was."""
    return CUT_MARK not in name and name in patterns


class SignatureVerdict(StrEnum):
    UNSIGNED = "unsigned"  # and none is required: the agent's identity is only claimed
    GOOD = "good"
    MISSING = "missing"
    BAD = "bad"


def judge_signature(
    policy: Policy,
    agent_id: str,
    value: bytes,
    headers: Headers,
    time_ns: int,
    content_hashes: Sequence[bytes] = (),
) -> SignatureVerdict:
    """Take `agent_id` from the event, since the record's key is not signed. `time_ns` is the broker's.

    For a record of the erasable topic, `content_hashes` are those of its content headers.
    """
    own = [signer for signer in policy.signers if agent_id in signer.agents]
    signatures = signatures_in(headers)
    if not signatures:
        required = any(signer.required for signer in own)
        return SignatureVerdict.MISSING if required else SignatureVerdict.UNSIGNED
    if len(signatures) > 1:
        return SignatureVerdict.BAD
    if not own:
        # An agent may get its key before the policy names it. Another agent's key is never right.
        others = (key for signer in policy.signers for key in signer.keys)
        strayed = find_signer(signatures[0], value, others, content_hashes)
        return SignatureVerdict.BAD if strayed else SignatureVerdict.UNSIGNED
    valid = (key for signer in own for key in signer.keys if key.valid_at(time_ns))
    is_good = find_signer(signatures[0], value, valid, content_hashes)
    return SignatureVerdict.GOOD if is_good else SignatureVerdict.BAD
