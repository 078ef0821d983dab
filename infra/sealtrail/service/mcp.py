"""Stands in for an MCP server, so that each call of its tools passes the recorder and the guard."""

import asyncio
import os
import shutil
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import msgspec
from fastmcp import FastMCP
from fastmcp.client.transports import ClientTransport, SSETransport, StdioTransport, StreamableHttpTransport

from sealtrail.errors import ConfigError
from sealtrail.guard.local_paths import local_paths
from sealtrail.integrations.mcp_proxy import recording_proxy
from sealtrail.integrations.runs import AgentRun
from sealtrail.monitoring import Heartbeat, Monitor
from sealtrail.recorder import Recorder
from sealtrail.service.deployment import Deployment
from sealtrail.service.sandbox import role_limits
from sealtrail.writer.events_sink import EventsSink


def run_proxy(
    deployment: Deployment,
    server: ClientTransport,
    monitor: Monitor,
    agent_id: str,
    session_id: str | None,
    port: int | None,
    *,
    sandboxed: bool = False,
    timeout_seconds: float | None = None,
) -> None:
    """Serve one client on stdio, or with a `port` any number over HTTP."""
    settings, listener = deployment.settings, None if port is None else _listen(port)
    with ExitStack() as stack:
        probe = None
        if monitor.served and settings.recorder.mode == "block":  # in the other modes, calls need no Kafka
            sink = EventsSink(settings)
            probe = stack.enter_context(closing(sink)).check
        monitor.add("mcp", heartbeat := Heartbeat(), probe=probe)
        with (
            Recorder(agent_id, config=settings, guard=sandboxed or None) as recorder,
            recorder.session(session_id) as session,
        ):
            run = AgentRun(recorder, session.session_id)
            proxy = recording_proxy(server, run, sandboxed=sandboxed, timeout_seconds=timeout_seconds)
            asyncio.run(_serve(proxy, server, listener, heartbeat, deployment.warn))


async def _serve(
    proxy: FastMCP,
    transport: ClientTransport,
    listener: socket.socket | None,
    heartbeat: Heartbeat,
    warn: Callable[[str], None],
) -> None:
    beating = asyncio.create_task(heartbeat.keep_beating())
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


def stdio_transport(program: str, *arguments: str) -> ClientTransport:
    if not shutil.which(program):
        raise ConfigError(
            f"There is no program `{program}`.", fix="Give the server's command word by word, or its URL."
        )
    # The server gets the environment that was meant for it, but not the recorder's passwords.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SEALTRAIL_")}
    return StdioTransport(program, list(arguments), env=environment)


def in_sandbox(deployment: Deployment, agent_id: str, command: Sequence[str]) -> list[str]:
    """The command line that runs a server confined as the agent's role is."""
    confinement = local_paths(deployment.settings).confinement(role_limits(deployment, agent_id))
    return [
        sys.executable,
        "-P",
        "-m",
        "sealtrail.sandbox",
        msgspec.json.encode(confinement).decode(),
        *command,
    ]


def http_transport(url: str, headers: dict[str, str]) -> ClientTransport:
    try:
        is_sse = urlsplit(url).path.rstrip("/").endswith("/sse")
        return (SSETransport if is_sse else StreamableHttpTransport)(url, headers=headers)
    except ValueError:
        raise ConfigError("SERVER is not a valid URL.", fix="Write it as https://host/mcp.") from None
