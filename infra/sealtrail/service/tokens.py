"""Adds and removes the tokens of the gateway and the console. Each change is recorded first."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from sealtrail.errors import InvalidInputError, UnavailableError
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.serving.tokens import NAME_PATTERN, G, Grant, TokenFile, new_secret
from sealtrail.settings.sections import ConsoleRole

__all__ = ["G", "TokenFile"]  # for front ends, which import nothing below the services


class RoleGrant(Grant):
    roles: tuple[ConsoleRole, ...]
    expires: datetime

    def __post_init__(self) -> None:
        if self.expires.tzinfo is None:  # as an edit by hand may leave it
            self.expires = self.expires.replace(tzinfo=UTC)


def console_tokens(path: Path) -> TokenFile[RoleGrant]:
    return TokenFile(path, RoleGrant, "console")


def add_console_token(
    deployment: Deployment,
    actor: Actor,
    path: Path,
    name: str,
    roles: Sequence[ConsoleRole],
    expires: datetime,
    reason: str,
) -> str:
    """Return the new token. The file keeps only its hash, so it cannot be shown again."""
    if expires <= datetime.now(UTC):
        raise InvalidInputError("That time has passed.", fix="Give a later one, or a length such as 90d.")
    token, sha256 = new_secret()
    add_grant(deployment, actor, console_tokens(path), name, RoleGrant(sha256, tuple(roles), expires), reason)
    return token


def add_grant(
    deployment: Deployment, actor: Actor, file: TokenFile[G], name: str, grant: G, reason: str
) -> None:
    if not re.match(NAME_PATTERN, name):
        raise InvalidInputError(
            "That is no name for a token.", fix="Use up to 64 letters, digits, dots, dashes and underscores."
        )
    with file.editing() as grants:
        if name in grants:
            raise InvalidInputError(
                f"There is a token named {name}.", fix="Remove it first, or choose another name."
            )
        details = {"name": name, **msgspec.to_builtins(grant)}
        del details["sha256"]
        record_act(deployment, actor, f"{file.server}_token_added", reason, details)
        grants[name] = grant


def remove_grant(deployment: Deployment, actor: Actor, file: TokenFile[G], name: str, reason: str) -> None:
    with file.editing() as grants:
        if grants.pop(name, None) is None:
            raise InvalidInputError(
                f"There is no token named {name}.", fix=f"See `sealtrail {file.server} token list`."
            )
        try:
            record_act(deployment, actor, f"{file.server}_token_removed", reason, {"name": name})
        except UnavailableError as error:
            problem = f"The token is still valid, as its removal was not recorded. {error.problem}"
            raise UnavailableError(problem, fix=error.fix) from None
