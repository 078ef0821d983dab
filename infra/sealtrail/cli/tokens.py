"""The `token` subcommands of the gateway and the console. Each has its own `add`, for what it grants."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import click

from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    optional_reason_option,
    settings_file,
)
from sealtrail.cli.output import say, warn
from sealtrail.service.deployment import Deployment
from sealtrail.service.tokens import G, TokenFile, remove_grant

Server = Literal["gateway", "console"]


def tokens_path(deployment: Deployment, server: Server) -> Path:
    named: Path | None = getattr(deployment.settings, server).tokens_file
    return named or settings_file().parent / f"{server}-tokens.json"


def print_token(token: str, path: Path) -> None:
    say(token)
    warn(f"Keep this token now: {path} holds only its hash.")


def token_commands(
    server: Server, open_file: Callable[[Path], TokenFile[G]], describe: Callable[[G], str], about: str
) -> click.Group:
    """A group with `remove` and `list`. `describe` says what a token is granted."""
    group = click.Group("token", help=f"{about} A running {server} follows at once.")

    @group.command("remove")
    @config_option
    @click.argument("name")
    @by_option
    @optional_reason_option
    def remove(name: str, by: str | None, reason: str) -> None:
        """Revoke a token."""
        file = open_file(tokens_path(deployment := current_deployment(), server))
        remove_grant(deployment, current_actor(by), file, name, reason)
        say(f"Removed {name}.")

    @group.command("list")
    @config_option
    def list_tokens() -> None:
        """Print each token's name and what it may do."""
        for name, grant in open_file(tokens_path(current_deployment(), server)).read().items():
            say(f"{name}: {describe(grant)}")

    return group
