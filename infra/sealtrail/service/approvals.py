"""Lists the requests for approval, and takes a reviewer's decision on one.

Deciding takes two calls, so that the reviewer's private key never has to be in this process:
`prepare_decision` gives the decision to sign, and `submit_decision` takes it back signed.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from sealtrail.approvals import review
from sealtrail.approvals.location import database_exists, database_location
from sealtrail.approvals.review import flattened, that_ran
from sealtrail.approvals.store import OPEN, ApprovalStore, Request, Sibling
from sealtrail.base.times import NS_PER_MS, format_ns, now_ms
from sealtrail.chain.keys import PublicKey
from sealtrail.errors import ConfigError, ConflictError, FormatError, InvalidInputError, NotFoundError
from sealtrail.policy.decisions import Decision, Verdict, parse_decisions, reason_hash
from sealtrail.policy.load import load_policy
from sealtrail.policy.model import Policy
from sealtrail.policy.passkeys import Passkey
from sealtrail.privacy.factory import open_redactor
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import Settings, required
from sealtrail.writer.control import publish_control, sealed_reason

__all__ = ["Verdict", "flattened", "that_ran"]  # for front ends, which import nothing below the services

MAX_TEXT_CHARS = 1000
MAX_SIGNING_SECONDS = 300  # from preparing a decision to submitting it
_UNFINISHED = (*OPEN, "consuming")
_MAX_LISTED_IDS = 5
_MAX_COMPARED_CHARS = 4 << 20  # of a call's values with their paths, which repeat a long name for each item


class RequestSummary(Struct):
    approval_id: str
    state: str
    rule: str
    agent_id: str
    session_id: str
    tool_name: str
    fingerprint: str
    cause: str
    earlier_id: str | None
    requested_at: str
    expires_at: str
    reviewer: str | None
    reason: str | None
    intent_id: str | None
    outcome: str | None
    receipt_id: str | None
    siblings: list[Sibling]
    warnings: list[str]
    quorum: int
    approved_by: list[str]
    reversible: bool | None  # None if the policy does not say
    because: list[str]  # the rule's conditions that hold


class RequestDetails(RequestSummary):
    call: dict[str, Any] | None  # unredacted, or None once erased
    changes: list[dict[str, str | None]] | None  # since the earlier request, or None if it cannot be compared


class PreparedDecision(Struct, frozen=True):
    request: Request
    reviewer: PublicKey
    decision: Decision  # not signed yet
    reason: str  # both as they will be sealed
    receipt_id: str | None


def list_requests(deployment: Deployment, *, everything: bool = False) -> Iterator[RequestSummary]:
    """The unfinished requests, or all of them, oldest first. It warns if there are none."""
    if not database_exists(deployment.settings):
        deployment.warn(str(_no_database(deployment.settings)))
        return
    listed = False
    with open_store(deployment) as store:
        for request in store.each(() if everything else _UNFINISHED):
            if everything or request.current_state in _UNFINISHED:
                listed = True
                yield listed_summary(deployment, store, request)
    if not listed:
        deployment.warn("There are no requests." if everything else "No request is open.")


def listed_summary(deployment: Deployment, store: ApprovalStore, request: Request) -> RequestSummary:
    try:
        return _summary(store, request)
    except FormatError as error:  # one damaged row must not hide the others
        deployment.warn(f"The decision on {request.approval_id} cannot be read: {error}.")
        return _summary(store, request._replace(decision=None))


def find_request(deployment: Deployment, id_prefix: str) -> Request:
    with open_store(deployment) as store:
        if not (prefix := id_prefix.strip().lower()):
            raise InvalidInputError("Give a request's ID, or its first few characters.")
        ids = store.ids_starting(prefix, _MAX_LISTED_IDS)
        if len(ids) > 1:
            raise InvalidInputError(
                f"Several requests' ids start with {prefix}.", fix=f"Give more of one: {', '.join(ids)}"
            )
        if not ids or (request := store.get(ids[0])) is None:
            raise NotFoundError(
                f"No request's id starts with {prefix}.", fix="`sealtrail approvals list --all` shows them."
            )
        return request


def summarize(deployment: Deployment, request: Request) -> RequestSummary:
    with open_store(deployment) as store:
        return _summary(store, request)


def describe(deployment: Deployment, request: Request) -> RequestDetails:
    """All that a reviewer should see before deciding."""
    with open_store(deployment) as store:
        call = review.frozen_values(request)
        earlier = store.get(request.earlier_id) if request.earlier_id else None
        changes = None
        earlier_call = earlier and review.frozen_values(earlier)
        if earlier_call and call and _can_compare(earlier_call, call):
            changed = review.changes(earlier_call, call)
            changes = [{"name": name, "before": before, "after": after} for name, before, after in changed]
        return RequestDetails(**asdict(_summary(store, request)), call=call, changes=changes)


def _can_compare(*calls: object) -> bool:
    sizes = accumulate(len(name) + len(text) for call in calls for name, text in flattened(call))
    return all(size <= _MAX_COMPARED_CHARS for size in sizes)


def prepare_decision(
    deployment: Deployment,
    request: Request,
    verdict: Verdict,
    reviewer: PublicKey,
    reason: str,
    receipt_id: str | None = None,
) -> PreparedDecision:
    """Check that this reviewer may give this verdict now. Nothing is stored or recorded."""
    if max(len(reason), len(receipt_id or "")) > MAX_TEXT_CHARS:
        raise InvalidInputError(
            f"A reason or receipt id takes up to {MAX_TEXT_CHARS} characters.", fix="Shorten it."
        )
    decision = review.unsigned_decision(request, verdict, current_policy(deployment), reviewer)
    mask = open_redactor(deployment.settings, masking=True).mask
    reason, receipt_id = sealed_reason(deployment.settings, mask(reason)), mask(receipt_id)
    if isinstance(reviewer, Passkey):
        decision = replace(decision, version=2, reason_hash=reason_hash(reason, receipt_id))
    return PreparedDecision(request, reviewer, decision, reason, receipt_id)


def current_policy(deployment: Deployment) -> Policy:
    if not deployment.settings.policy.follow:
        return load_policy(required(deployment.settings.policy.file, "policy.file"))
    from sealtrail.service.published_policy import policy_source  # it needs the server extra

    return policy_source(deployment).load()


def submit_decision(
    deployment: Deployment, prepared: PreparedDecision, signature: bytes, seen: Sequence[Sibling] = ()
) -> RequestSummary:
    """Record the decision, then apply it. `signature` is the reviewer's, over `prepared.decision.message()`.

    `seen` are the siblings that the reviewer was shown. An approval fails if another has run since.
    """
    settings, request, verdict = deployment.settings, prepared.request, prepared.decision.verdict
    if not prepared.reviewer.signed(prepared.decision.message(), signature):
        raise InvalidInputError("The signature is not the reviewer's on this decision.", fix="Sign it again.")
    if now_ms() > prepared.decision.decided_ms + MAX_SIGNING_SECONDS * 1000:
        raise ConflictError(
            f"The decision was prepared over {MAX_SIGNING_SECONDS} s ago.", fix="Decide again."
        )
    decision = replace(prepared.decision, signature=signature.hex())
    reason, receipt_id = prepared.reason, prepared.receipt_id
    publish = partial(publish_control, settings, exact_details=True, exact_reason=True)
    event = {
        "kind": "approval",
        "agent_id": prepared.reviewer.name,
        "session_id": request.session_id,
        "approval_id": request.approval_id,
        "step": verdict if verdict in ("approved", "denied") else "settled",
        "tool_name": request.tool_name,
        "fingerprint": request.fingerprint,
        "reviewer": decision.reviewer,
        "reason": reason,
        "details": {"decision": to_builtins(decision), "receipt_id": receipt_id},
    }
    with open_store(deployment) as store:
        publish(event)  # first, so that no decision goes unrecorded
        ran = that_ran(review.siblings_of(store, request)) if verdict == "approved" else []
        unseen = [sibling_id for sibling_id in ran if sibling_id not in that_ran(seen)]
        if unseen or not review.apply(store, request, decision, reason, receipt_id):
            publish(event | {"step": "too_late"})
            cause = f"Its sibling {unseen[0]} ran" if unseen else "The request changed"
            raise ConflictError(f"{cause} meanwhile, so your decision has no effect.", fix="Show it again.")
        return _summary(store, store.get(request.approval_id) or request)


def to_the_second(time_ms: int) -> str:
    return format_ns(time_ms // 1000 * 1000 * NS_PER_MS)


def _summary(store: ApprovalStore, request: Request) -> RequestSummary:
    siblings = review.siblings_of(store, request)
    derived: dict[str, Any] = {
        "state": request.current_state,
        "requested_at": to_the_second(request.requested_ms),
        "expires_at": to_the_second(request.expires_ms),
        "reviewer": parse_decisions(request.decision)[-1].reviewer if request.decision else None,
        "approved_by": [one.reviewer for one in review.approvals_of(request)],
        **asdict(review.terms_of(request)),
        "siblings": siblings,
        "warnings": review.warnings_about(siblings),
    }
    fields = request._asdict() | derived
    return RequestSummary(*(fields[name] for name in RequestSummary.__struct_fields__))


def open_store(deployment: Deployment) -> closing[ApprovalStore]:
    if not database_exists(deployment.settings):
        raise _no_database(deployment.settings)
    return closing(ApprovalStore(deployment.settings))


def _no_database(settings: Settings) -> ConfigError:
    return ConfigError(
        f"There is no approvals database at {database_location(settings)}.",
        fix="An agent's first request makes it. If there has been one, "
        "check the settings approvals.database and policy.file.",
    )
