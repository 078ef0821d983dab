from dataclasses import replace

import click
from msgspec import structs

from sealtrail.cli.options import by_option, config_option, current_actor, current_deployment
from sealtrail.cli.output import say
from sealtrail.cli.signals import stop_on_signals
from sealtrail.console.server import Console
from sealtrail.service.deployment import Deployment


@click.group("console", invoke_without_command=True)
@config_option
@click.option("--host", help="Address to listen on. Default: console.host, else 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65_535), help="Default: console.port, else 8470. 0 picks one.")
@by_option
@click.pass_context
def command(ctx: click.Context, host: str | None, port: int | None, by: str | None) -> None:
    """Serve the web console and its API, and print the link at which to sign in."""
    if ctx.invoked_subcommand is not None:
        return
    deployment = current_deployment()
    own = deployment.settings.console
    own = structs.replace(own, host=host or own.host, port=own.port if port is None else port)
    settings = structs.replace(deployment.settings, console=own)
    owner = current_actor(by)
    served = replace(Deployment(settings), reload_settings=deployment.reload_settings, reader=owner)
    Console(served, owner.name).serve(stop_on_signals(), say)
