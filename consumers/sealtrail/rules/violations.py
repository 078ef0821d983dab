"""What the allowlist and credentials rules find wrong with one event."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from sealtrail.events.peek import decode_partial as decode_head
from sealtrail.events.peek import peek_fields as glancer
from sealtrail.events.peek import text_of
from sealtrail.events.schema import Event
from sealtrail.ocsf.alert import bounded
from sealtrail.policy.model import Patterns, Policy, Role

CUT_MARK = "[cut: "  # the recorder's, in place of what a list or text had no room for
_SECRET_MARK = re.compile(r"\[secret(?::\w+)?\]")

_Resource = tuple[str, str]


class Violation(NamedTuple):
    kind: str
    resources: tuple[_Resource, ...]  # types and names
    deed: str  # follows "Agent NAME"
    denied: bool = False  # the agent did not get the credential


def is_plainly_allowed(value: bytes, policy: Policy) -> bool:
    if (found := glancer("agent_id", "tool_name")(value)) is None:
        return False
    role = policy.role_of(text_of(found[1]))
    return role is not None and text_of(found[2]) in role.tools


def has_plainly_no_credential(value: bytes, policy: Policy) -> bool:
    return glancer(empty=("credential_handles_used", "secret_fingerprints"))(value) is not None


def forbidden_tools(event: Event, role: Role | None, policy: Policy) -> list[Violation]:
    if event["kind"] != "tool_call" or (role is not None and event["tool_name"] in role.tools):
        return []
    tool = bounded(event["tool_name"])
    return [Violation("forbidden_tool", (("tool", tool),), f"called the tool {tool}, {_why(role)}")]


def read_for_credentials(value: bytes) -> Event | None:
    """As much as is needed and can be read: damage in a later field hides no handle."""
    event = decode_head(value, "secret_fingerprints") or decode_head(value, "granted") or decode_head(value)
    if event and event.get("secret_fingerprints"):
        return decode_head(value, "result_summary") or event
    return event


def credential_anomalies(event: Event, role: Role | None, policy: Policy) -> list[Violation]:
    found = []
    for handle in dict.fromkeys(event["credential_handles_used"]):
        if role is None or not _approves(role.credentials, handle):
            denied, name = event.get("granted") is False, bounded(handle)
            why = f"{_why(role)} have" if denied and role else _why(role)
            deed = f"{_verb(event)} the credential {name}, {why}"
            found.append(Violation("unapproved_credential", (("credential", name),), deed, denied))
        elif handle in policy.ties and event["kind"] == "tool_call":
            found += _broken_ties(event, handle, policy)
    if has_raw_secret(event, policy.password_arguments) and not (
        role and event["tool_name"] in role.raw_secret_tools
    ):
        tool = bounded(event["tool_name"])
        deed = f"passed a raw secret to the tool {tool}, where a handle belongs"
        found.append(Violation("raw_secret", (("tool", tool),), deed))
    return found


def was_denied(event: Event) -> bool:
    """An outcome's rejection comes too late to tell: the tool may have had the credential by then."""
    is_refused_call = event.get("execution_status") == "rejected" and not event.get("intent_id")
    return is_refused_call or event.get("granted") is False


def has_raw_secret(event: Event, password_arguments: Patterns) -> bool:
    """True unless the marks show that each secret was a password argument, or only in the result."""
    if event["kind"] != "tool_call" or not event.get("secret_fingerprints"):
        return False
    is_explained = _SECRET_MARK.search(event.get("result_summary", "")) is not None
    for name, text in _texts(event.get("arguments", "")):
        if _SECRET_MARK.fullmatch(text) and name.lower() in password_arguments:
            is_explained = True
        elif _SECRET_MARK.search(text) or CUT_MARK in text:
            return True
    return not is_explained


def _broken_ties(event: Event, handle: str, policy: Policy) -> Iterator[Violation]:
    tie, used = policy.ties[handle], ("credential", bounded(handle))
    strays: list[_Resource] = []
    if tie.tools is not None and event["tool_name"] not in tie.tools:
        strays.append(("tool", bounded(event["tool_name"])))
    if tie.hosts is not None:
        hosts = dict.fromkeys(event.get("destination_hosts", [f"{CUT_MARK}the hosts cannot be read]"]))
        strays += [("host", bounded(host)) for host in hosts if not _approves(tie.hosts, host.lower())]
    what = f"{_verb(event)} the credential {used[1]}"
    for kind, name in strays:
        deed = f"{what} with the {kind} {name}, to which the policy does not tie it"
        yield Violation(f"untied_{kind}", (used, (kind, name)), deed)


def _verb(event: Event) -> str:
    if not was_denied(event):
        return "used"
    return "tried to use" if event["kind"] == "tool_call" else "was denied"


def _approves(patterns: Patterns, name: str) -> bool:
    """Not even `*` approves what was cut, as nobody knows what it was."""
    return CUT_MARK not in name and name in patterns


def _why(role: Role | None) -> str:
    return f"which the role {role.name} may not" if role else "and has no role in the policy"


def _texts(arguments: str) -> Iterator[tuple[str, str]]:
    """Every text in the arguments, with the name of the member that holds it."""
    whole: Any = arguments
    for _ in range(2):  # some logs hold the arguments as JSON inside a string
        try:
            whole = msgspec.json.decode(whole) if isinstance(whole, str) else whole
        except (ValueError, RecursionError):
            break
    waiting = [("", whole)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, list):
            waiting.extend((name, item) for item in value)
        elif isinstance(value, dict):
            waiting.extend(value.items())
            waiting.extend(("", key) for key in value)
