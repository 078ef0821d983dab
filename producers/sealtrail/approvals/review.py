"""The reviewer's side: reads a request without trusting the database, and makes a decision to sign.

A request's siblings are the other requests of its agent, session and tool. Any may be the same action in
other words, which would then run twice, so the reviewer is warned of those that ran or may run.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec

from sealtrail.approvals.store import OPEN, ApprovalStore, Request, Sibling
from sealtrail.base.times import NS_PER_MS, now_ms
from sealtrail.chain.keys import PublicKey
from sealtrail.errors import ConflictError, FormatError, SealtrailError
from sealtrail.events.content import MAX_QUORUM
from sealtrail.policy.decisions import (
    Decision,
    Verdict,
    format_decisions,
    is_own,
    parse_decisions,
    person_of,
    reviewer_name,
)
from sealtrail.policy.model import ApprovalRule, Policy

# For each verdict, the state that it needs and the one that it leaves.
_MOVES: dict[Verdict, tuple[tuple[str, ...], str]] = {
    "approved": (("pending",), "approved"),
    "denied": (("pending", "approved"), "denied"),
    "ran": (("consuming",), "consumed"),
    "not_run": (("consuming",), "consumed"),
}
MAX_NAMED = 3  # in one warning
_PROSE_WORDS = 4
_PROSE_NAME = re.compile(
    r"(notes?|reason|description|comment|memo|message|subject|body|text|purpose|justification)\W*\Z", re.I
)


class Terms(msgspec.Struct, omit_defaults=True):
    """What the rule said of a call. They are among its `constraints`, so the fingerprint covers them."""

    quorum: Annotated[int, msgspec.Meta(ge=1, le=MAX_QUORUM)] = 1
    reversible: bool | None = None
    because: list[str] = []  # the conditions that held


class _Frozen(msgspec.Struct):
    constraints: Terms


def terms_of(request: Request) -> Terms:
    """The defaults, if the values are erased or damaged. `frozen_values` is what detects damage."""
    try:
        return msgspec.json.decode(request.frozen or "", type=_Frozen).constraints
    except (ValueError, RecursionError):
        return Terms()


def approvals_of(request: Request) -> list[Decision]:
    """Those that it has so far. Nothing is checked here: the guard does that."""
    try:
        return [one for one in parse_decisions(request.decision) if one.verdict == "approved"]
    except FormatError:
        return []


def frozen_values(request: Request) -> dict[str, Any] | None:
    """The call's values, checked against the request's id and fingerprint. None once they are erased."""
    if request.frozen is None:
        return None
    fingerprint = fingerprint_of(request.frozen, request.nonce or b"")
    if fingerprint != request.fingerprint or id_of(fingerprint) != request.approval_id:
        raise SealtrailError(
            f"The values of request {request.approval_id} were changed in the approvals database.",
            fix="Do not approve it, and find out who can write there.",
        )
    values: dict[str, Any] = json.loads(request.frozen)
    return values


def flattened(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each innermost value as JSON, with its path, such as `payload.arguments.to[0]`."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            step = f".{name}" if name.isascii() and name.isidentifier() else f"[{json.dumps(name)}]"
            yield from flattened(item, place + step)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from flattened(item, f"{place}[{index}]")
    else:
        yield place.removeprefix("."), json.dumps(value, ensure_ascii=False)


def changes(earlier: Any, later: Any) -> list[tuple[str, str | None, str | None]]:
    """Each name with its value before and after. None stands for absent."""
    before, after = dict(flattened(earlier)), dict(flattened(later))
    return [
        (name, before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def rule_named(policy: Policy, name: str) -> ApprovalRule | None:
    return next((rule for rule in policy.approvals if rule.name == name), None)


def unsigned_decision(request: Request, verdict: Verdict, policy: Policy, key: PublicKey) -> Decision:
    """The decision for this reviewer to sign, if the request's state and the policy allow the verdict."""
    needed, _ = _MOVES[verdict]
    if request.current_state not in needed:
        raise ConflictError(
            f"The request is {request.current_state}, and this needs one that is {' or '.join(needed)}.",
            fix="`sealtrail approvals list` shows those that are open.",
        )
    values = frozen_values(request) if verdict == "approved" else None
    if verdict == "approved" and values is None:
        raise ConflictError("The request's values are erased, so it cannot be approved.", fix="Deny it.")
    name, now = values["constraints"]["rule"] if values else request.rule, now_ms()
    rule = rule_named(policy, name)
    listed = [one for one in rule.reviewers if reviewer_name(one) == reviewer_name(key)] if rule else []
    if not rule or not any(one.raw == key.raw and one.valid_at(now * NS_PER_MS) for one in listed):
        raise SealtrailError(
            f"The key {key.name} is no current reviewer under [approvals.{name}] in the policy.",
            fix="Ask one who is.",
        )
    actor = values["actor"] if values else {"agent_id": request.agent_id}
    if is_own(key, (actor.get("agent_id"), actor.get("parent_agent_id"))):
        raise SealtrailError("No agent can decide on its own call.", fix="Ask another reviewer.")
    if verdict == "approved" and _has_approved(request, reviewer_name(key)):
        raise ConflictError("You have approved this request already.", fix="It needs another reviewer.")
    return Decision(
        version=1,
        approval_id=request.approval_id,
        verdict=verdict,
        fingerprint=request.fingerprint,
        call_hash=request.call_hash,
        reviewer=reviewer_name(key),
        decided_ms=now,
        expires_ms=now + rule.expires_seconds * 1000,
    )


def apply(
    store: ApprovalStore,
    request: Request,
    decision: Decision,
    reason: str = "",
    receipt_id: str | None = None,
) -> bool:
    """False if the request has moved on meanwhile. Give `reason` and `receipt_id` redacted."""
    _, state = _MOVES[decision.verdict]
    if state == "approved":
        return _add_approval(store, request, decision, reason)
    fields: dict[str, object] = (
        {"outcome": decision.verdict, "receipt_id": receipt_id}
        if state == "consumed"
        else {"decision": _as_text([decision]), "expires_ms": decision.expires_ms}
    )
    return store.move(request.approval_id, request.state, state, reason=reason, **fields)


def _add_approval(store: ApprovalStore, request: Request, decision: Decision, reason: str) -> bool:
    """The request stays pending until it has its quorum. Reviewers who decide at once all count."""
    quorum = terms_of(request).quorum
    for _ in range(quorum):  # a try fails only if somebody else has decided
        current = store.get(request.approval_id)
        if current is None or _has_approved(current, decision.reviewer):
            return False
        decisions = [*approvals_of(current)[: quorum - 1], decision]
        state, expires_ms = "pending", current.expires_ms
        if len(decisions) == quorum:
            state, expires_ms = "approved", min(one.expires_ms for one in decisions)
        if store.add_decision(
            current, state, decision=_as_text(decisions), expires_ms=expires_ms, reason=reason
        ):
            return True
    return False


def _has_approved(request: Request, reviewer: str) -> bool:
    counted = approvals_of(request)[: terms_of(request).quorum - 1]
    return any(person_of(one.reviewer) == person_of(reviewer) for one in counted)


def _as_text(decisions: list[Decision]) -> str:
    return msgspec.json.encode(format_decisions(decisions)).decode()


def fingerprint_of(frozen: str, nonce: bytes) -> str:
    """Both members are canonical and in order, so the whole is RFC 8785 JSON too."""
    return hashlib.sha256(f'{{"call":{frozen},"nonce":"{nonce.hex()}"}}'.encode()).hexdigest()


def id_of(fingerprint: str) -> str:
    """An id is the start of the fingerprint, so it stands for the values. Redaction leaves UUIDs alone."""
    return str(uuid.UUID(fingerprint[:32]))


def siblings_of(store: ApprovalStore, request: Request) -> list[Sibling]:
    """The siblings that have run or may run. There are none to warn of once the request is closed."""
    return store.siblings(request) if request.current_state in OPEN else []


def that_ran(siblings: Iterable[Sibling]) -> list[str]:
    return [sibling.approval_id for sibling in siblings if sibling.state != "approved"]


def warnings_about(siblings: list[Sibling]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for sibling in siblings:
        groups.setdefault(_warning(sibling), []).append(sibling.approval_id)
    return [
        warning.format(f"{_listed(ids)} of this agent, session and tool") for warning, ids in groups.items()
    ]


def is_rewording(one: Request, other: Request) -> bool:
    """Whether the two calls differ only in prose, and so in no id, amount, address or command."""
    try:
        changed = changes(json.loads(one.frozen or ""), json.loads(other.frozen or ""))
    except (ValueError, RecursionError):
        return False
    return all(_is_prose(*change) for change in changed)


def _is_prose(name: str, before: str | None, after: str | None) -> bool:
    texts = [value for value in (before, after) if value not in (None, "null")]
    if not all(text and text.startswith('"') for text in texts):
        return False
    is_long = any(len(str(text).split()) >= _PROSE_WORDS for text in texts)
    is_command = "command" in name.lower() or name.lower().endswith("cmd")
    return _PROSE_NAME.search(name) is not None or (is_long and not is_command)


def _warning(sibling: Sibling) -> str:
    if sibling.state == "approved":
        return "{} is approved too, and can still run. If this one replaces it, deny that one."
    if sibling.state == "consuming":
        return "{} ran or is still running. If this is the same action, it would happen twice."
    if sibling.outcome == "failure":
        return "{} already ran, and failed. If it took effect, the same action would happen twice."
    return "{} already ran. If this is the same action, it would happen twice."


def _listed(ids: list[str]) -> str:
    more = " and others" if len(ids) > MAX_NAMED else ""
    return f"{'Request' if len(ids) == 1 else 'Each of the requests'} {', '.join(ids[:MAX_NAMED])}{more}"
