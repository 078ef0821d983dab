"""Requests for approval as the console shows them, and decisions by passkey."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from sealtrail.approvals import review
from sealtrail.approvals.location import database_exists
from sealtrail.approvals.store import ApprovalStore, Request, Sibling
from sealtrail.base.text import cut
from sealtrail.errors import (
    ConflictError,
    FormatError,
    InvalidInputError,
    RefusedError,
    SealtrailError,
    unknown_cursor,
)
from sealtrail.policy.decisions import Verdict, parse_decisions, person_of, reviewer_name
from sealtrail.policy.model import ApprovalRule, Policy
from sealtrail.policy.passkeys import Passkey, challenge_of, format_signature
from sealtrail.service import approvals
from sealtrail.service.approvals import PreparedDecision, RequestDetails, RequestSummary
from sealtrail.service.deployment import Deployment
from sealtrail.service.reviewers import key_name, passkeys_of

Group = Literal["waiting", "approved", "unsettled", "closed"]
_STATES: dict[Group, tuple[str, ...]] = {
    "waiting": ("pending",),
    "approved": ("approved",),
    "unsettled": ("consuming",),
    "closed": ("consumed", "denied", "expired", "void"),
}
MAX_PHRASE_CHARS = 60
MAX_PREVIEWED = 4
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class Phrase(Struct):
    text: str
    is_value: bool = False  # an agent chose it, so it must not pass for the policy's own words


class ListedRequest(RequestSummary):
    headline: list[Phrase]  # empty unless the rule's `summary` fits the call
    preview: dict[str, str]  # a few arguments, cut short
    later_id: str | None  # as in ShownRequest


class Requests(Struct):
    items: list[ListedRequest]
    next: str | None
    counts: dict[Group, int]


class CheckedDecision(Struct):
    reviewer: str
    verdict: Verdict
    decided_at: str
    by_passkey: bool
    is_proven: bool  # a key that the policy lists under the rule signed it, for this request


class ShownRequest(RequestDetails):
    headline: list[Phrase]
    decisions: list[CheckedDecision]
    reviewers: list[str]  # who may decide
    has_passkey: bool | None  # whether the signed-in person is one of them. None without the policy.
    has_approved: bool
    later_id: str | None  # the agent's newest request for this tool in this session, if both are waiting


class Assertion(Struct, frozen=True):
    """What `navigator.credentials.get` gives."""

    credential_id: bytes
    authenticator_data: bytes
    client_data: bytes
    signature: bytes


class UnsignedDecision(NamedTuple):
    prepared: PreparedDecision
    passkeys: list[Passkey]  # any of which may sign it
    siblings: Sequence[Sibling]

    @property
    def challenge(self) -> str:
        return challenge_of(self.prepared.decision.message())


def list_group(
    deployment: Deployment, group: Group, limit: int, after: str | None, *, values: bool
) -> Requests:
    """Newest first. `after` is the id that ended the page before. Without `values`, no argument is shown."""
    if not database_exists(deployment.settings):
        return Requests([], None, dict.fromkeys(_STATES, 0))
    policy = _policy(deployment) if values else None
    with approvals.open_store(deployment) as store:
        before = store.get(after) if after else None
        if after and before is None:
            raise unknown_cursor()
        found, items = store.latest(_STATES[group], limit + 1, before), []
        for request in found[:limit]:
            try:
                call = review.frozen_values(request) if values else None
            except SealtrailError as error:
                deployment.warn(str(error))
                call = None
            summary = structs.asdict(approvals.listed_summary(deployment, store, request))
            headline = _headline(_rule_of(policy, request, call), call)
            later = _later_id(store, request)
            items.append(ListedRequest(**summary, headline=headline, preview=_preview(call), later_id=later))
        counts = {name: store.count(states) for name, states in _STATES.items()}
    return Requests(items, items[-1].approval_id if len(found) > limit else None, counts)


def show_request(deployment: Deployment, approval_id: str, person: str, origin: str) -> ShownRequest:
    request, policy = approvals.find_request(deployment, approval_id), _policy(deployment)
    details = approvals.describe(deployment, request)
    rule = _rule_of(policy, request, details.call)
    with approvals.open_store(deployment) as store:
        later_id = _later_id(store, request)
    return ShownRequest(
        **structs.asdict(details),
        headline=_headline(rule, details.call),
        decisions=_checked_decisions(request, rule),
        reviewers=sorted({key.name for key in rule.reviewers}) if rule else [],
        has_passkey=bool(passkeys_of(rule, person, origin)) if policy else None,
        has_approved=key_name(person).lower() in map(person_of, details.approved_by),
        later_id=later_id,
    )


def prepare_for_passkey(
    deployment: Deployment,
    approval_id: str,
    person: str,
    origin: str,
    verdict: Verdict,
    reason: str,
    receipt_id: str | None,
    seen: Collection[str],
) -> UnsignedDecision:
    """`seen` are the ids of the siblings that the person was shown to have run."""
    request = approvals.find_request(deployment, approval_id)
    if request.approval_id != approval_id:  # another call's id can be made to start alike
        raise InvalidInputError("A decision takes the request's whole id.")
    if verdict != "approved" and not reason.strip():
        raise InvalidInputError("This needs a reason.", fix="Say why, in a few words.")
    call = review.frozen_values(request) if verdict == "approved" else None
    keys = passkeys_of(_rule_of(approvals.current_policy(deployment), request, call), person, origin)
    if not keys:
        problem = "The policy lists no passkey of yours for this request."
        raise RefusedError(problem, fix="Set one up under Your passkeys.", code="no_passkey")
    prepared = approvals.prepare_decision(deployment, request, verdict, keys[0], reason.strip(), receipt_id)
    siblings = approvals.summarize(deployment, request).siblings
    if verdict == "approved" and not set(review.that_ran(siblings)) <= set(seen):
        raise ConflictError("A similar request has run meanwhile.", fix="Read the warning, and decide again.")
    return UnsignedDecision(prepared, keys, siblings)


def submit_assertion(deployment: Deployment, unsigned: UnsignedDecision, given: Assertion) -> RequestSummary:
    key = next((key for key in unsigned.passkeys if key.credential == given.credential_id), None)
    if key is None:
        raise InvalidInputError("The policy does not list that passkey.", fix="Sign with another.")
    try:
        signature = format_signature(given.authenticator_data, given.client_data, given.signature)
    except OverflowError:
        signature = b""
    decision = structs.replace(unsigned.prepared.decision, reviewer=reviewer_name(key))
    prepared = structs.replace(unsigned.prepared, reviewer=key, decision=decision)
    return approvals.submit_decision(deployment, prepared, signature, unsigned.siblings)


def _later_id(store: ApprovalStore, request: Request) -> str | None:
    if request.current_state != "pending":
        return None
    newest = store.newest(request.scope) or request
    return (
        newest.approval_id if newest.number > request.number and newest.current_state == "pending" else None
    )


def _policy(deployment: Deployment) -> Policy | None:
    try:
        return approvals.current_policy(deployment.impatient())
    except SealtrailError as error:
        deployment.warn(f"Without the policy, no decision can be made or checked. {error}")
        return None


def _rule_of(policy: Policy | None, request: Request, call: dict[str, Any] | None) -> ApprovalRule | None:
    return (
        review.rule_named(policy, call["constraints"]["rule"] if call else request.rule) if policy else None
    )


def _checked_decisions(request: Request, rule: ApprovalRule | None) -> list[CheckedDecision]:
    with suppress(FormatError):
        return [
            CheckedDecision(
                one.reviewer.rpartition("+")[0],
                one.verdict,
                approvals.to_the_second(one.decided_ms),
                by_passkey=one.version == 2,
                is_proven=one.fingerprint == request.fingerprint
                and any(map(one.is_signed_by, rule.reviewers if rule else ())),
            )
            for one in parse_decisions(request.decision)
        ]
    return []


def _headline(rule: ApprovalRule | None, call: dict[str, Any] | None) -> list[Phrase]:
    """Empty if a value is missing or long, since half a value could mislead."""
    if not (rule and call):
        return []
    phrases = []
    for index, text in enumerate(_PLACEHOLDER.split(rule.summary)):
        if is_value := index % 2 == 1:
            value = call["payload"].get("arguments")
            for name in text.split("."):
                value = value.get(name) if isinstance(value, dict) else None
            if value in (None, "") or len(text := _in_words(value)) > MAX_PHRASE_CHARS:
                return []
        phrases += [Phrase(text, is_value)] if text else []
    return phrases


def _preview(call: dict[str, Any] | None) -> dict[str, str]:
    """The shortest arguments, as those are the amounts, ids and addresses."""
    arguments = call["payload"].get("arguments") if call else None
    texts = (
        {name: _in_words(value) for name, value in arguments.items()} if isinstance(arguments, dict) else {}
    )
    shortest = sorted(texts, key=lambda name: len(texts[name]))[:MAX_PREVIEWED]
    return {cut(name, MAX_PHRASE_CHARS): cut(texts[name], MAX_PHRASE_CHARS) for name in shortest}


def _in_words(value: object) -> str:
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
