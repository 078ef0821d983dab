import asyncio
import os
import shutil
import socket
import threading
from contextlib import closing
from string import Template
from urllib.parse import urlsplit

import click
from fastmcp import FastMCP
from fastmcp.client.transports import ClientTransport, SSETransport, StdioTransport, StreamableHttpTransport

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import warn
from sealtrail.errors import ConfigError
from sealtrail.integrations.mcp_proxy import recording_proxy
from sealtrail.integrations.runs import AgentRun
from sealtrail.monitoring.monitor import Heartbeat
from sealtrail.recorder import Recorder
from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics
from sealtrail.writer.kafka_sink import KafkaSink


@click.command("mcp", context_settings={"allow_interspersed_args": False})
@config_option
@monitor_options
@click.option("--agent", "agent_id", required=True, help="The id of the agent that uses the server.")
@click.option("--session", "session_id", help="The session's id. Default: a new one at each start.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Sent to a server's URL. $VARIABLE is filled in, to keep a token off the command line.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    help="Serve HTTP on this port of 127.0.0.1, or a free one for 0. Default: stdio.",
)
@click.argument("server", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    agent_id: str, session_id: str | None, headers: tuple[str, ...], port: int | None, server: tuple[str, ...]
) -> None:
    """Stand in for an MCP server, and record its tool calls. SERVER is its command line or its URL."""
    is_url = server[0].lower().startswith(("http://", "https://"))
    if (is_url and server[1:]) or (headers and not is_url):
        raise ConfigError("Put the options before SERVER, and use --header only with a URL.")
    transport = _http_transport(server[0], headers) if is_url else _stdio_transport(*server)
    listener = None if port is None else _listen(port)
    settings = current_settings()
    pulse = _watch(settings, is_service=port is not None)
    with Recorder(agent_id, config=settings) as recorder, recorder.session(session_id) as session:
        proxy = recording_proxy(transport, AgentRun(recorder, session.session_id))
        asyncio.run(_serve(proxy, transport, listener, pulse))


def _watch(settings: Settings, *, is_service: bool) -> Heartbeat:
    """A proxy on stdio lasts for one client, so it leaves the settings' port to the services."""
    keep = click.get_current_context().with_resource
    monitor, look = keep(monitoring(settings, threading.Event(), once=not is_service)), None
    if monitor.served and settings.recorder.mode == "block":  # in the other modes, calls need no Kafka
        look = keep(closing(KafkaSink(settings.kafka, Topics(settings.kafka.topic_prefix).events))).check
    monitor.add("mcp", pulse := Heartbeat(), probe=look)
    return pulse


async def _serve(
    proxy: FastMCP, transport: ClientTransport, listener: socket.socket | None, pulse: Heartbeat
) -> None:
    beating = asyncio.create_task(pulse.keep_beating())
    quiet = {"show_banner": False, "log_level": "WARNING"}  # the banner would ask PyPI for updates
    try:
        if listener is None:
            await proxy.run_stdio_async(**quiet)
        else:
            host, port = listener.getsockname()
            warn(f"Serving http://{host}:{port}/mcp")
            await proxy.run_http_async(
                host=host, port=port, path="/mcp", sockets=[listener], host_origin_protection=True, **quiet
            )
    finally:
        beating.cancel()
        await transport.close()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {error.strerror}.", fix="Choose another.") from None


def _stdio_transport(program: str, *arguments: str) -> ClientTransport:
    if not shutil.which(program):
        raise ConfigError(
            f"There is no program `{program}`.", fix="Give the server's command word by word, or its URL."
        )
    # The server gets the environment that was meant for it, but not the recorder's passwords.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SEALTRAIL_")}
    return StdioTransport(program, list(arguments), env=environment)


def _http_transport(url: str, lines: tuple[str, ...]) -> ClientTransport:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon or not name.strip():
            raise ConfigError("Write each --header as 'NAME: VALUE'.")
        try:
            headers[name.strip()] = Template(value).substitute(os.environ).strip()
        except (KeyError, ValueError):
            raise ConfigError(
                f"The header {name} names a variable that is not set. For a `$`, write `$$`."
            ) from None
    try:
        is_sse = urlsplit(url).path.rstrip("/").endswith("/sse")
        return (SSETransport if is_sse else StreamableHttpTransport)(url, headers=headers)
    except ValueError:
        raise ConfigError("SERVER is not a valid URL.", fix="Write it as https://host/mcp.") from None
