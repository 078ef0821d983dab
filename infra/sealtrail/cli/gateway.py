from dataclasses import replace

import click
from msgspec import structs

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    optional_reason_option,
)
from sealtrail.cli.output import print_json, say
from sealtrail.cli.signals import stop_on_signals
from sealtrail.cli.tokens import print_token, token_commands, tokens_path
from sealtrail.service import gateway


@click.group("gateway", invoke_without_command=True)
@config_option
@monitor_options
@click.option("--host", help="Address to listen on. Default: gateway.host, else 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65_535), help="Default: gateway.port, else 4318. 0 picks one.")
@click.pass_context
def command(ctx: click.Context, host: str | None, port: int | None) -> None:
    """Record events that agents send over HTTP, as JSON or OTLP. With no subcommand, it serves."""
    if ctx.invoked_subcommand is not None:
        return
    deployment, stop = current_deployment(), stop_on_signals()
    settings, own = deployment.settings, deployment.settings.gateway
    monitor = ctx.with_resource(monitoring(settings, stop))
    own = structs.replace(own, host=host or own.host, port=own.port if port is None else port)
    deployment = replace(deployment, settings=structs.replace(settings, gateway=own))
    path = tokens_path(deployment, "gateway")
    gateway.serve(deployment, path, monitor, stop, lambda url: say(f"Listening on {url}"))


@command.command("openapi")
def openapi() -> None:
    """Print the OpenAPI description."""
    print_json(gateway.openapi_description())


token = token_commands(
    "gateway", gateway.token_file, lambda grant: ", ".join(grant.agents), "Say who may call the gateway."
)
command.add_command(token)


@token.command("add")
@config_option
@click.argument("name")
@click.option(
    "--agent", "agents", multiple=True, required=True, help="An agent id or pattern. Repeat for more."
)
@by_option
@optional_reason_option
def add(name: str, agents: tuple[str, ...], by: str | None, reason: str) -> None:
    """Make a token, and print it this once."""
    path = tokens_path(deployment := current_deployment(), "gateway")
    print_token(gateway.add_token(deployment, current_actor(by), path, name, agents, reason), path)
