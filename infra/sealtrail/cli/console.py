from dataclasses import replace

import click
from msgspec import structs

from sealtrail.base.times import format_time, from_ns
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    optional_reason_option,
    parse_end,
)
from sealtrail.cli.output import say
from sealtrail.cli.signals import stop_on_signals
from sealtrail.cli.tokens import print_token, token_commands, tokens_path
from sealtrail.console.server import Console
from sealtrail.service import tokens
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import CONSOLE_ROLES, ConsoleRole


@click.group("console", invoke_without_command=True)
@config_option
@monitor_options
@click.option("--host", help="Address to listen on. Default: console.host, else 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65_535), help="Default: console.port, else 8470. 0 picks one.")
@by_option
@click.pass_context
def command(ctx: click.Context, host: str | None, port: int | None, by: str | None) -> None:
    """Serve the web console and its API, and print the link at which to sign in."""
    if ctx.invoked_subcommand is not None:
        return
    deployment, stop = current_deployment(), stop_on_signals()
    own = deployment.settings.console
    own = structs.replace(
        own,
        host=host or own.host,
        port=own.port if port is None else port,
        tokens_file=tokens_path(deployment, "console"),
    )
    settings = structs.replace(deployment.settings, console=own)
    owner = current_actor(by)
    served = replace(Deployment(settings), reload_settings=deployment.reload_settings, reader=owner)
    console = Console(served, owner.name)
    console.serve(stop, say, ctx.with_resource(monitoring(settings, stop)))


token = token_commands(
    "console",
    tokens.console_tokens,
    lambda grant: f"{', '.join(grant.roles)}, until {format_time(grant.expires)}",
    "Say which scripts may call the console's API.",
)
command.add_command(token)


@token.command("add")
@config_option
@click.argument("name")
@click.option(
    "--role",
    "roles",
    type=click.Choice(CONSOLE_ROLES, case_sensitive=False),
    multiple=True,
    required=True,
    help="Repeat for more.",
)
@click.option(
    "--for",
    "end_ns",
    default="90d",
    show_default=True,
    metavar="TIME",
    callback=parse_end,
    help="How long it lasts, or when it expires.",
)
@by_option
@optional_reason_option
def add(name: str, roles: tuple[ConsoleRole, ...], end_ns: int, by: str | None, reason: str) -> None:
    """Make a token, and print it this once."""
    path = tokens_path(deployment := current_deployment(), "console")
    actor, expires = current_actor(by), from_ns(end_ns)
    print_token(tokens.add_console_token(deployment, actor, path, name, roles, expires, reason), path)
