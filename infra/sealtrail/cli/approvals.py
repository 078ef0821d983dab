from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import msgspec

from sealtrail.approvals.location import database_exists, database_location
from sealtrail.approvals.review import (
    apply,
    changes,
    decide,
    flattened,
    frozen_values,
    siblings_of,
    that_ran,
    warnings_about,
)
from sealtrail.approvals.store import OPEN, ApprovalStore, Request, Sibling
from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.cli.options import FILE, config_option, current_settings, json_option, policy_option
from sealtrail.cli.output import print_json, say, warn
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.policy.decisions import Verdict, parse_decision
from sealtrail.policy.load import load_policy
from sealtrail.privacy.factory import open_redactor
from sealtrail.settings.key_files import read_signing_key
from sealtrail.settings.sections import Settings, required
from sealtrail.writer.control import publish_control

MAX_TEXT_CHARS = 1000
_AWAITING = (*OPEN, "consuming")
_LISTED_IDS = 5

id_argument = click.argument("prefix", metavar="ID")


def deciding(function: Callable[..., None]) -> Callable[..., None]:
    key_help = "Your own signing key. Default: the setting approvals.signing_key_file."
    key_option = click.option("--signing-key", "key_file", type=FILE, help=key_help)
    return config_option(id_argument(policy_option(key_option(function))))


@click.group("approvals")
def command() -> None:
    """Review the calls that wait for a human's approval. The start of a request's ID will do."""


@command.command("list")
@config_option
@policy_option
@click.option("--all", "everything", is_flag=True, help="Also those that are over.")
@json_option
def list_requests(policy_file: Path | None, everything: bool, as_json: bool) -> None:
    """List the open requests. One that is `consuming` is running, or has crashed."""
    settings, listed = current_settings(policy_file), 0
    if not database_exists(settings):
        warn(_no_database(settings))
        return
    with _opened(settings) as requests:
        for request in requests.each(() if everything else _AWAITING):
            if not everything and request.current_state not in _AWAITING:
                continue
            listed += 1
            siblings = siblings_of(requests, request)
            if as_json:
                print_json(_summary(request) | _about(siblings))
            else:
                what = f"{_time(request.requested_ms)}  {request.agent_id}  {request.tool_name}"
                # With no id, so that each line still names one request.
                note = "  warning: a sibling already ran, so this may repeat it" if that_ran(siblings) else ""
                say(f"{request.approval_id}  {request.current_state:<9}  {what}{note}")
    if not listed:
        warn("There are no requests." if everything else "No request is open.")


@command.command("show")
@config_option
@id_argument
@policy_option
@json_option
def show(prefix: str, policy_file: Path | None, as_json: bool) -> None:
    """Show a request's call, unredacted. It marks what changed since the request before."""
    with _opened(current_settings(policy_file)) as requests:
        request = _find(requests, prefix)
        siblings = siblings_of(requests, request)
        if not as_json:
            _show(requests, request, siblings)
            return
        changed = [
            {"name": name, "before": before, "after": after}
            for name, before, after in _changes(requests, request) or ()
        ]
        print_json(
            _summary(request) | _about(siblings) | {"call": frozen_values(request), "changes": changed}
        )


@command.command("approve")
@deciding
@click.option("--reason", default="", help="Why. It is sealed with the decision.")
@click.option("--yes", is_flag=True, help="Do not show the call and ask first. It takes the whole ID.")
def approve(yes: bool, **options: Any) -> None:
    """Let exactly this call run, once."""
    _decide("approved", ask=not yes, **options)


@command.command("deny")
@deciding
@click.option("--reason", required=True, help="Why. It is sealed, and the agent reads it.")
def deny(**options: Any) -> None:
    """Refuse a call, or withdraw an approval that has not been used."""
    _decide("denied", **options)


@command.command("settle")
@deciding
@click.option("--ran/--not-run", default=None, help="Whether the call took effect.")
@click.option("--receipt-id", help="The outside system's id for what the call did.")
@click.option("--reason", required=True, help="How you know. It is sealed.")
def settle(ran: bool | None, **options: Any) -> None:
    """Close a request whose agent stopped during the call. To run it again takes a new approval."""
    if ran is None:
        raise click.UsageError("Look in the outside system, then give --ran or --not-run.")
    _decide("ran" if ran else "not_run", **options)


def _decide(
    verdict: Verdict,
    prefix: str,
    policy_file: Path | None,
    key_file: Path | None,
    reason: str,
    receipt_id: str | None = None,
    ask: bool = False,
) -> None:
    if max(len(reason), len(receipt_id or "")) > MAX_TEXT_CHARS:
        raise click.UsageError(f"A reason or receipt id takes up to {MAX_TEXT_CHARS} characters. Shorten it.")
    with _opened(settings := current_settings(policy_file)) as requests:
        key_file = key_file or settings.approvals.signing_key_file
        if key_file is None:
            raise click.UsageError("Give your own key with --signing-key. `sealtrail keygen` makes one.")
        key, policy = read_signing_key(key_file), load_policy(required(settings.policy.file, "policy.file"))
        request = _find(requests, prefix)
        # Whoever can write to the database can make another call's id start alike, but not match it whole.
        if verdict == "approved" and not ask and prefix.strip().lower() != request.approval_id:
            raise click.UsageError("With --yes, give the whole ID of the request that you have examined.")
        decision = decide(request, verdict, policy, key)
        siblings = siblings_of(requests, request) if verdict == "approved" else []
        if not ask:
            for warning in warnings_about(siblings):
                warn(f"warning: {warning}")
        else:
            _show(requests, request, siblings)
            click.confirm("Approve this call?", abort=True, err=True)
            decision = decide(request, verdict, policy, key)  # the question may have waited for hours
        reason, receipt_id = map(open_redactor(settings, masking=True).mask, (reason, receipt_id))
        event = {
            "kind": "approval",
            "agent_id": key.public.name,
            "session_id": request.session_id,
            "approval_id": request.approval_id,
            "step": verdict if verdict in ("approved", "denied") else "settled",
            "tool_name": request.tool_name,
            "fingerprint": request.fingerprint,
            "reviewer": decision.reviewer,
            "reason": reason,
            "details": {"decision": msgspec.to_builtins(decision), "receipt_id": receipt_id},
        }
        publish_control(settings, event, exact_details=True)  # first, so that no decision goes unrecorded
        ran = that_ran(siblings_of(requests, request)) if verdict == "approved" else []
        unseen = [sibling_id for sibling_id in ran if sibling_id not in that_ran(siblings)]
        if unseen or not apply(requests, request, decision, reason, receipt_id):
            publish_control(settings, event | {"step": "too_late"}, exact_details=True)
            cause = f"Its sibling {unseen[0]} ran" if unseen else "The request changed"
            raise SealtrailError(f"{cause} meanwhile, so your decision has no effect. Show it again.")
    endings = {"approved": f"Approved, for one use until {_time(decision.expires_ms)}.", "denied": "Denied."}
    ending = endings.get(verdict, "Settled. The same call would now open a new request.")
    say(f"{request.approval_id}: {ending}")


def _opened(settings: Settings) -> closing[ApprovalStore]:
    if not database_exists(settings):
        raise ConfigError(_no_database(settings))
    return closing(ApprovalStore(settings))


def _no_database(settings: Settings) -> str:
    return (
        f"There is no approvals database at {database_location(settings)}. An agent's first request "
        "makes it. If there has been one, check the settings approvals.database and policy.file."
    )


def _find(requests: ApprovalStore, prefix: str) -> Request:
    if not (prefix := prefix.strip().lower()):
        raise click.UsageError("Give a request's ID, or its first few characters.")
    ids = requests.ids_starting(prefix, _LISTED_IDS)
    if len(ids) > 1:
        raise ConfigError(
            f"Several requests' ids start with {prefix}.", fix=f"Give more of one: {', '.join(ids)}"
        )
    if not ids or (request := requests.get(ids[0])) is None:
        raise SealtrailError(
            f"No request's id starts with {prefix}. `sealtrail approvals list --all` shows them."
        )
    return request


def _summary(request: Request) -> dict[str, object]:
    names = ("rule", "agent_id", "session_id", "tool_name", "fingerprint", "cause", "earlier_id")
    return {
        "approval_id": request.approval_id,
        "state": request.current_state,
        **{name: getattr(request, name) for name in names},
        "requested_at": _time(request.requested_ms),
        "expires_at": _time(request.expires_ms),
        "reviewer": parse_decision(request.decision).reviewer if request.decision else None,
        **{name: getattr(request, name) for name in ("reason", "intent_id", "outcome", "receipt_id")},
    }


def _about(siblings: list[Sibling]) -> dict[str, object]:
    return {"siblings": [sibling._asdict() for sibling in siblings], "warnings": warnings_about(siblings)}


def _show(requests: ApprovalStore, request: Request, siblings: list[Sibling]) -> None:
    values = frozen_values(request)
    for name, value in _summary(request).items():
        if value and not (values and name in ("rule", "agent_id", "session_id", "tool_name")):
            say(f"{name:<12} {value}")
    say()
    say("The call:" if values else "The call's values are erased.")
    for name, text in flattened(values) if values else ():
        say(f"  {name} = {text}")
    changed = _changes(requests, request)
    if changed is not None:
        say()
        say(f"Changed since {request.earlier_id}:{'' if changed else ' nothing.'}")
    for name, before, after in changed or ():
        say(f"  {name}")
        say(f"    - {before or '(absent)'}")
        say(f"    + {after or '(absent)'}")
    for warning in warnings_about(siblings):  # last, where the reviewer is asked
        say()
        say(f"warning: {warning}")
    if request.state == "consuming":
        say()
        say(
            "If its agent has stopped, find out whether it took effect, and run `sealtrail approvals settle`."
        )


def _changes(requests: ApprovalStore, request: Request) -> list[tuple[str, str | None, str | None]] | None:
    earlier = requests.get(request.earlier_id) if request.earlier_id else None
    before, after = frozen_values(earlier) if earlier else None, frozen_values(request)
    return changes(before, after) if before and after else None


def _time(time_ms: int) -> str:
    return format_ns(time_ms // 1000 * 1000 * NS_PER_MS)
