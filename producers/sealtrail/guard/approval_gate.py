"""The agent's side of approvals: opens a request for a call that needs one, and uses its approval once."""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from sealtrail.approvals.review import Terms, fingerprint_of, id_of, is_rewording, terms_of
from sealtrail.approvals.store import Request, shared_store
from sealtrail.base.times import NS_PER_MS, now_ms
from sealtrail.errors import FormatError, RefusedError, UnavailableError
from sealtrail.events.schema import Event
from sealtrail.guard.checks import Allowed
from sealtrail.guard.gate import PendingError
from sealtrail.guard.local_state import UsedApprovals
from sealtrail.guard.workspace import MAX_SHOWN_NAME_CHARS
from sealtrail.policy.arguments import values_named
from sealtrail.policy.canonical import canonical
from sealtrail.policy.decisions import (
    ATTRIBUTE,
    SALT_ATTRIBUTE,
    Decision,
    Fault,
    call_hash,
    format_decisions,
    parse_decisions,
    quorum_fault,
    reviewer_name,
)
from sealtrail.policy.model import ApprovalRule, Policy
from sealtrail.privacy.marks import MARK
from sealtrail.settings.sections import Settings
from sealtrail.writer.connection import may_be_erasable, shared_redactor, signing_key_of
from sealtrail.writer.prepare import Prepared, field_shapes, prepare, with_hashes

MAX_PENDING = 100  # of one agent, session and tool
_MAX_TRIES = 200  # a try fails only if another process made progress
_MAX_REASON_CHARS = 1000
_CAUSES = {
    "new": "this call needs a human's approval",
    "mismatch": "this call differs from the one that was approved",
    "expired": "the earlier request for this call has expired",
    "reuse": "the approval of this call is used up",
    "revoked": "whoever approved this call may not approve it",
    "invalid": "the approval of this call is not valid",
}
_NOT_FOR_STEPS = ("kind", "event_id", "timestamp")

MAX_FROZEN_BYTES = 256 * 1024
MAX_ATTACHMENT_BYTES = 1 << 30


class _LostRaceError(Exception):
    """Another process changed the request first, so the caller starts again."""


class _PendingCall(NamedTuple):
    rule: ApprovalRule
    frozen: str
    raw: Event
    sealed: Event
    scope: str


class ApprovalGate:
    """Use it only in the process that made it, never in a forked child."""

    def __init__(self, settings: Settings, used: UsedApprovals, write: Callable[[Event], object]) -> None:
        self._settings = settings
        self._store = shared_store(settings)
        self._redactor = shared_redactor(settings)
        own_key = signing_key_of(settings)
        self._own_key = own_key.public.raw if own_key else None
        self._used = used
        self._write = write

    def claim(self, rule: ApprovalRule, frozen: str, intent: Event) -> Prepared:
        """Return the intent with its approval, which is now consuming, or raise RefusedError."""
        sealed = prepare(intent, self._redactor, hashing=False)
        scope = json.dumps([sealed.get(name, "") for name in ("agent_id", "session_id", "tool_name")])
        call = _PendingCall(rule, frozen, intent, sealed, hashlib.sha256(scope.encode()).hexdigest())
        for _ in range(_MAX_TRIES):
            with suppress(_LostRaceError):
                return self._try(call)
        raise UnavailableError("Too many processes ask for approval in one session.", fix="Try again.")

    def is_pending(self, approval_id: str) -> bool:
        request = self._store.get(approval_id)
        return request is not None and request.current_state == "pending"

    def close(self, approval_id: str, outcome: Event, receipt_id: str | None) -> None:
        request = self._store.get(approval_id)
        if request is None:
            return
        status = outcome["execution_status"]
        with_receipt = {**outcome, "result_summary": receipt_id}
        receipt = prepare(with_receipt, self._redactor, hashing=False).get("result_summary")
        ending: Event = {
            "outcome": "not_run" if status == "rejected" else status,
            "receipt_id": _storable(receipt),
        }
        if self._store.move(approval_id, "consuming", "consumed", **ending):
            self._record("consumed", request, outcome, intent_id=request.intent_id, **ending)

    def _try(self, call: _PendingCall) -> Prepared:
        last = self._store.newest(call.scope)  # read first, so that a request added later collides with ours
        same = self._store.newest(call.scope, frozen=call.frozen)
        if same is None:
            other = self._store.newest(call.scope, state="approved")
            if other and other.current_state == "approved":
                raise self._open(call, last, other, "mismatch")
            raise self._open(call, last, last, "new")
        match same.state, same.expires_ms <= now_ms():
            case "pending", False:
                raise _pending(same)
            case "denied", False:
                because = f": {same.reason[:_MAX_REASON_CHARS].rstrip('.')}" if same.reason else ""
                raise RefusedError(
                    f"a reviewer denied request {same.approval_id}{because}. Do not repeat it."
                )
            case "consuming", _:
                raise RefusedError(
                    f"this call is running already, or stopped while it ran (request {same.approval_id}). "
                    "It may have taken effect, so it will not run again until a human has settled it."
                )
            case "approved", _:
                call.sealed["timestamp"] = now_ms() * NS_PER_MS
                approved = call._replace(sealed=self._as_requested(call.sealed, same))
                verdict = self._check_decision(approved, same)
                if isinstance(verdict, list):
                    return self._consume(approved, last, same, verdict)
                raise self._replace(call, last, same, verdict)
            case "pending", True:
                raise self._replace(call, last, same, "expired")
        raise self._open(call, last, same, "reuse" if same.state == "consumed" else "new")

    def _as_requested(self, sealed: Event, request: Request) -> Event:
        """The intent as it will be sealed: with a salt, unless the request's hash was made without one."""
        if not self._redactor.content.hashes and call_hash(sealed) == request.call_hash:
            return sealed
        return self._salted(sealed, request.nonce or b"")

    def _salted(self, sealed: Event, nonce: bytes) -> Event:
        """The decision is locked, so its `call_hash` must confirm no guess once the content is excised."""
        salt = hashlib.sha256(b"sealtrail call salt\n" + nonce).hexdigest()[:32]
        sealed = with_hashes(sealed, self._redactor.content, salt)
        return {**sealed, "attributes": _with_attribute(sealed, SALT_ATTRIBUTE, salt)}

    def _check_decision(self, call: _PendingCall, request: Request) -> list[Decision] | Fault:
        try:
            decisions = parse_decisions(request.decision)
        except FormatError:
            return "invalid"
        if fault := quorum_fault(decisions, call.rule, call.sealed):
            return "invalid" if fault == "too_few" else fault
        own = [reviewer_name(key) for key in call.rule.reviewers if key.raw == self._own_key]
        if any(one.reviewer in own or one.approval_id != request.approval_id for one in decisions):
            return "invalid"
        recomputed = fingerprint_of(call.frozen, request.nonce or b"")
        return decisions if recomputed == decisions[0].fingerprint else "mismatch"

    def _consume(
        self, call: _PendingCall, last: Request | None, request: Request, decisions: list[Decision]
    ) -> Prepared:
        sealed, intent_id = call.sealed, call.sealed["event_id"]
        self._reopen_rewordings(call, request)  # first, so that of two that race only one runs
        if not self._store.move(request.approval_id, "approved", "consuming", intent_id=intent_id):
            raise _LostRaceError
        if not self._used.begin(intent_id, request.approval_id, decisions[0].fingerprint):
            raise self._replace(call, last, request._replace(state="consuming"), "reuse")
        reviewers = ", ".join(decision.reviewer for decision in decisions)
        self._record("consuming", request, call.raw, reviewers, intent_id=intent_id)
        return Prepared(sealed, attributes=_with_attribute(sealed, ATTRIBUTE, format_decisions(decisions)))

    def _reopen_rewordings(self, call: _PendingCall, running: Request) -> None:
        """Send approved rewordings of this call back to their reviewers, who did not know it would run."""
        for other in self._store.approved_in(call.scope):
            if other.approval_id == running.approval_id or not is_rewording(running, other):
                continue
            if self._store.move(other.approval_id, "approved", "pending", decision=None, reason=None):
                self._record("reopened", other, call.raw, sibling_id=running.approval_id, **_announced(other))

    def _replace(
        self, call: _PendingCall, last: Request | None, unusable: Request, fault: str
    ) -> PendingError:
        if self._store.move(
            unusable.approval_id, unusable.state, "expired" if fault == "expired" else "void"
        ):
            self._record(fault, unusable, call.raw)
            return self._open(call, last, unusable, fault, recorded=True)
        raise _LostRaceError

    def _open(
        self,
        call: _PendingCall,
        last: Request | None,
        earlier: Request | None,
        cause: str,
        *,
        recorded: bool = False,
    ) -> PendingError:
        if self._store.count_pending(call.scope) >= MAX_PENDING:
            raise RefusedError(f"{MAX_PENDING} calls of this tool await approval already. Wait for those.")
        sealed, nonce, now = call.sealed, os.urandom(32), now_ms()
        fingerprint = fingerprint_of(call.frozen, nonce)
        # Where the arguments are locked anyway, the hash stays one that older verifiers can check.
        needs_salt = self._redactor.content.hashes or may_be_erasable(self._settings)
        request = Request(
            approval_id=id_of(fingerprint),
            scope=call.scope,
            number=last.number + 1 if last else 0,
            state="pending",
            rule=call.rule.name,
            agent_id=_storable(sealed["agent_id"]) or "",
            session_id=_storable(sealed.get("session_id")) or "",
            tool_name=_storable(sealed["tool_name"]) or "",
            fingerprint=fingerprint,
            call_hash=call_hash(self._salted(sealed, nonce) if needs_salt else sealed),
            requested_ms=now,
            expires_ms=now + call.rule.expires_seconds * 1000,
            cause=cause,
            earlier_id=earlier.approval_id if earlier else None,
            frozen=call.frozen,
            nonce=nonce,
            marks="".join(sorted(set(MARK.findall(json.dumps(sealed))))),
        )
        if not self._store.add(request):
            raise _LostRaceError
        if earlier and cause != "new" and not recorded:
            self._record(cause, earlier, call.raw)
        details = {name: getattr(request, name) for name in ("call_hash", "cause", "earlier_id")}
        self._record("requested", request, call.raw, **details, **_announced(request))
        return _pending(request)

    def _record(self, step: str, request: Request, call: Event, reviewer: str = "", **details: Any) -> None:
        shared = {name: call[name] for name in field_shapes("approval") if name in call}
        for name in _NOT_FOR_STEPS:
            shared.pop(name, None)
        if step in _CAUSES:
            shared["severity"] = "warning"
        event = prepare({**shared, "kind": "approval", "step": step}, self._redactor)
        # These are added after redaction, which may take a hash for a secret. None of them holds a raw value.
        exact = {"approval_id": request.approval_id, "fingerprint": request.fingerprint, "reviewer": reviewer}
        self._write(Prepared(event, **exact, details=json.dumps(details)))


def _announced(request: Request) -> dict[str, Any]:
    """What `forward` tells the reviewers about a request that waits."""
    terms = terms_of(request)
    return {
        "rule": request.rule,
        "expires_ms": request.expires_ms,
        "quorum": terms.quorum,
        "reversible": terms.reversible,
    }


def _with_attribute(sealed: Event, name: str, value: object) -> str:
    return msgspec.json.encode({**json.loads(sealed.get("attributes") or "{}"), name: value}).decode()


def _pending(request: Request) -> PendingError:
    return PendingError(
        f"{_CAUSES.get(request.cause, _CAUSES['new'])}. Request {request.approval_id} awaits a reviewer. "
        "Say so, and once it is approved make the same call again, unchanged.",
        request.approval_id,
    )


def _storable(text: str | None) -> str | None:
    return text and text.replace("\0", "\\0")  # PostgreSQL's text holds no NUL


def freeze(policy: Policy, rule: ApprovalRule, call: Event, allowed: Allowed) -> str:
    """All that a reviewer approves, so that any later change can be detected.

    It is the call's raw values as RFC 8785 JSON. What the call leaves out is absent here too.
    """

    def given(*names: str) -> Event:
        return {name: call[name] for name in names if name in call}

    versions = policy.guard.credential_versions
    arguments = call.get("arguments")
    because = [one.in_words(arguments) for one in rule.conditions if one.holds(arguments)]
    terms = msgspec.to_builtins(Terms(rule.quorum, rule.reversible, because))
    frozen = {
        "version": 1,
        "run_id": call.get("session_id", ""),
        "tool": call["tool_name"],
        "actor": given("agent_id", "parent_agent_id", "on_behalf_of"),
        "target": {"paths": allowed.places, **given("recipients")},
        "payload": {
            **given("arguments"),
            "attachments": dict(_attachments(policy, rule, call, allowed)),
            "credentials": {handle: versions.get(handle) for handle in allowed.handles},
        },
        "constraints": {"rule": rule.name, **terms, **given("purpose", "legal_basis", "authorization_level")},
    }
    try:
        text = canonical(frozen)
    except FormatError as error:
        raise RefusedError(f"this call needs approval, and cannot be shown for it: {error}.") from None
    if len(text) > MAX_FROZEN_BYTES:
        raise RefusedError(
            f"this call needs approval, and is over {MAX_FROZEN_BYTES:,} bytes. Attach a file."
        )
    return text.decode()


def _attachments(
    policy: Policy, rule: ApprovalRule, call: Event, allowed: Allowed
) -> Iterator[tuple[str, str]]:
    """Each attached file with the hash of its content. Inline content is among the arguments already."""
    path_names = policy.guard.arguments_of(call["tool_name"]).paths
    for name, item in values_named(call.get("arguments"), rule.attachments):
        paths = [(name, item)] if isinstance(item, str | os.PathLike) else values_named(item, path_names)
        for argument, path in paths:
            places = allowed.workspace.attached_files(argument, path)
            if not places:
                raise RefusedError(f"the attachment in `{argument[:MAX_SHOWN_NAME_CHARS]}` does not exist.")
            yield from ((place, _content_hash(place)) for place in places)


def _content_hash(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_ATTACHMENT_BYTES:
        raise RefusedError(f"an attachment must be a plain file of up to {MAX_ATTACHMENT_BYTES:,} bytes.")
    with open(path, "rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
