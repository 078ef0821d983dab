"""Judges one call's raw arguments by the policy. It changes nothing, and runs nothing."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from sealtrail.errors import RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.commands import check_command
from sealtrail.guard.gate import Unnamed
from sealtrail.guard.workspace import Workspace
from sealtrail.policy.arguments import commands_in, members_of, parts_of, values_named
from sealtrail.policy.guard import DIRECTORY_ARGUMENTS, GuardLimits, Names
from sealtrail.policy.model import Policy, Role
from sealtrail.writer.references import find_references
from sealtrail.writer.values import Converter

_DIRECTORIES = Names(DIRECTORY_ARGUMENTS)


class LocalPaths(NamedTuple):
    """What the policy leaves to the machine."""

    policy_folder: Path
    workspace: Path | None
    protected: Collection[Path]


class Allowed(NamedTuple):
    handles: list[str]
    places: list[str]  # where its paths lead, and where its commands start
    workspace: Workspace


def judge(policy: Policy, role: Role, call: Event, site: LocalPaths) -> Allowed:
    tool_name, arguments = call["tool_name"], call.get("arguments")
    if tool_name not in role.tools:
        raise RefusedError(f"the role {role.name} may not use this tool. Use another.")
    if isinstance(arguments, Unnamed) or (arguments is not None and members_of(arguments) is None):
        raise RefusedError("the arguments do not fit the tool. Give each by its name.")
    handles = _check_credentials(policy, role, call)
    bounds, names = policy.guard.bounds_of(role.name), policy.guard.arguments_of(tool_name)
    workspace = _workspace(bounds, arguments, site)
    places = set()
    for name, value in values_named(arguments, names.paths):
        places.update(workspace.check_argument(name, value))
    for command, further in commands_in(arguments, names.commands):
        check_command([command, *further], bounds.commands, workspace)
        places.update(workspace.resolve("."))
    return Allowed(handles, sorted(places), workspace)


def _check_credentials(policy: Policy, role: Role, call: Event) -> list[str]:
    converter = Converter()
    handles, hosts = find_references(converter.convert(call.get("arguments")))
    if not converter.complete:
        raise RefusedError("the arguments are too large or too deep to be checked. Make them smaller.")
    # Also in the fields that an object keeps out of its repr, and so out of its event.
    named = [part for part in parts_of(call.get("arguments")) if isinstance(part, str) and "$CRED{" in part]
    handles += find_references(converter.convert(named))[0]
    handles += _given(call, "credential_handles_used")
    hosts += _given(call, "destination_hosts")
    for handle in handles:
        if handle not in role.credentials:
            approved = ", ".join(role.credentials.patterns[:50]) or "none"
            raise RefusedError(f"the role {role.name} may not use this credential. It may use: {approved}.")
        tie = policy.ties.get(handle)
        if tie and tie.tools is not None and call["tool_name"] not in tie.tools:
            raise RefusedError(f"the credential {handle} may not be given to this tool.")
        if tie and tie.hosts is not None and not all(host.lower() in tie.hosts for host in hosts):
            raise RefusedError(f"the credential {handle} may not be sent to this host.")
    return handles


def _given(call: Event, field: str) -> list[str]:
    given = call.get(field, ())
    return [given] if isinstance(given, str) else list(given)


def _workspace(bounds: GuardLimits, arguments: object, site: LocalPaths) -> Workspace:
    root = site.policy_folder / Path(bounds.workspace).expanduser() if bounds.workspace else site.workspace
    start = str(root) if root and bounds.relative_to == "workspace" else os.getcwd()
    members: Mapping[object, object] = members_of(arguments) or {}
    moved = [value for name, value in members.items() if name in _DIRECTORIES and value]
    starts = [
        os.path.join(start, os.fsdecode(to)) for to in moved if isinstance(to, str | bytes | os.PathLike)
    ]
    return Workspace(root, [start, *starts], site.protected)
