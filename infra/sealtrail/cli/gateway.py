import asyncio
import re
from pathlib import Path

import click
from msgspec.structs import replace

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.operator import by_option, record_action
from sealtrail.cli.options import config_option, current_settings, settings_file
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.gateway.tokens import NAME_PATTERN, Tokens, editing, new_token, read_grants
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.privacy.factory import open_redactor
from sealtrail.settings.key_files import read_signing_key
from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.kafka_sink import KafkaSink

TOKENS_FILE = "gateway-tokens.json"
reason_option = click.option("--reason", default="", help="Why. It is sealed with the action.")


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
    from sealtrail.gateway.routes import Gateway
    from sealtrail.gateway.server import serve
    from sealtrail.monitoring.web import watch_application

    settings = current_settings()
    monitor = ctx.with_resource(monitoring(settings, stop := stop_on_signals()))
    own = settings.gateway
    own = replace(own, host=host or own.host, port=own.port if port is None else port)
    if not (path := _tokens_file(settings)).exists():
        raise ConfigError(
            f"There is no {path}.", fix="Make a token: sealtrail gateway token add NAME --agent PATTERN"
        )
    tokens, redactor = Tokens(path), open_redactor(settings)
    key = read_signing_key(own.signing_key_file) if own.signing_key_file else None
    sink = KafkaSink(settings.kafka, Topics(settings.kafka.topic_prefix).events)
    full_prompts = settings.recorder.full_prompts
    with EventWriter(sink, redactor=redactor, signing_key=key, keep_content=full_prompts) as writer:
        sink.check()
        application = Gateway(own, tokens, writer, ConversationFilter(redactor, full_prompts)).application()
        # Not `writer.failing`: a gateway that is taken out of service gets no request that could clear it.
        watch_application(monitor, "gateway", application, sink.check)
        asyncio.run(serve(application, own, stop, _announce, drain_seconds=writer.timeout_seconds))


@command.command("openapi")
def openapi() -> None:
    """Print the OpenAPI description."""
    from sealtrail.gateway.openapi import description

    print_json(description())


@command.group("token")
def token() -> None:
    """Say who may call the gateway. A running gateway follows at once."""


@token.command("add")
@config_option
@click.argument("name")
@click.option(
    "--agent", "agents", multiple=True, required=True, help="An agent id or pattern. Repeat for more."
)
@by_option
@reason_option
def add(name: str, agents: tuple[str, ...], by: str, reason: str) -> None:
    """Make a token, and print it this once."""
    if not re.match(NAME_PATTERN, name):
        raise click.BadParameter(
            "use up to 64 letters, digits, dots, dashes and underscores", param_hint="NAME"
        )
    if not all(map(str.strip, agents)):
        raise click.BadParameter("it is empty, so it matches no agent", param_hint="--agent")
    settings = current_settings()
    with editing(_tokens_file(settings)) as grants:
        if name in grants:
            raise ConfigError(
                f"There is a token named {name}.", fix="Remove it first, or choose another name."
            )
        record_action(settings, "gateway_token_added", by, reason, {"name": name, "agents": agents})
        secret, grants[name] = new_token(agents)
    say(secret)
    warn(f"Keep this token now: {_tokens_file(settings)} holds only its hash.")


@token.command("remove")
@config_option
@click.argument("name")
@by_option
@reason_option
def remove(name: str, by: str, reason: str) -> None:
    """Revoke a token."""
    settings = current_settings()
    with editing(_tokens_file(settings)) as grants:
        if grants.pop(name, None) is None:
            raise ConfigError(f"There is no token named {name}.", fix="See `sealtrail gateway token list`.")
        try:
            record_action(settings, "gateway_token_removed", by, reason, {"name": name})
        except UnavailableError as error:
            raise UnavailableError(
                f"The token is still valid, as its removal was not recorded. {error}"
            ) from None
    say(f"Removed {name}.")


@token.command("list")
@config_option
def list_tokens() -> None:
    """Print each token's name and agents."""
    path = _tokens_file(current_settings())
    for name, grant in (read_grants(path) if path.exists() else {}).items():
        say(f"{name}: {', '.join(grant.agents)}")


def _tokens_file(settings: Settings) -> Path:
    return settings.gateway.tokens_file or settings_file().parent / TOKENS_FILE


def _announce(url: str) -> None:
    say(f"Listening on {url}")
