"""Freezes a call: writes down all that a reviewer approves, so that any later change can be detected."""

import hashlib
import os
import stat
from collections.abc import Iterator

from sealtrail.errors import FormatError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.checks import Allowed
from sealtrail.guard.workspace import MAX_SHOWN_NAME_CHARS
from sealtrail.policy.arguments import values_named
from sealtrail.policy.canonical import canonical
from sealtrail.policy.model import ApprovalRule, Policy

MAX_FROZEN_BYTES = 256 * 1024
MAX_ATTACHMENT_BYTES = 1 << 30


def freeze(policy: Policy, rule: ApprovalRule, call: Event, allowed: Allowed) -> str:
    """The call's raw values as RFC 8785 JSON. What the call leaves out is absent here too."""

    def given(*names: str) -> Event:
        return {name: call[name] for name in names if name in call}

    versions = policy.guard.credential_versions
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
        "constraints": {"rule": rule.name, **given("purpose", "legal_basis", "authorization_level")},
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
            places = list(filter(os.path.exists, allowed.workspace.check_argument(argument, path)))
            if not places:
                raise RefusedError(f"the attachment in `{argument[:MAX_SHOWN_NAME_CHARS]}` does not exist.")
            yield from ((place, _content_hash(place)) for place in places)


def _content_hash(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_ATTACHMENT_BYTES:
        raise RefusedError(f"an attachment must be a plain file of up to {MAX_ATTACHMENT_BYTES:,} bytes.")
    with open(path, "rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
