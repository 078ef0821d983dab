"""Keeps one action from running twice under two requests.

A request's siblings are the other requests of its agent, session and tool. Any may be the same action in
other words, which only a reviewer can tell for sure.
"""

import json
import re

from sealtrail.approvals.review import changes
from sealtrail.approvals.store import OPEN, ApprovalStore, Request, Sibling

MAX_NAMED = 3  # in one warning
_PROSE_WORDS = 4
_PROSE_NAME = re.compile(
    r"(notes?|reason|description|comment|memo|message|subject|body|text|purpose|justification)\W*\Z", re.I
)


def siblings_of(requests: ApprovalStore, request: Request) -> list[Sibling]:
    """Those that have run or may run. A request that is no longer open needs no warning."""
    return requests.siblings(request) if request.current_state in OPEN else []


def that_ran(siblings: list[Sibling]) -> list[str]:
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
