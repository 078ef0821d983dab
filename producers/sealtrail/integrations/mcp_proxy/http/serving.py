"""Serves any number of clients at http://127.0.0.1:PORT/mcp."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web

from sealtrail.base.hosts import OWN_NAMES
from sealtrail.integrations.mcp_proxy.http.endpoint import JSON
from sealtrail.integrations.mcp_proxy.http.exchange import Exchange
from sealtrail.integrations.mcp_proxy.messages import MAX_MESSAGE_BYTES
from sealtrail.serving.server import running

_DRAIN_SECONDS = 1
_LOCAL = re.compile(rf"(https?://)?({'|'.join(map(re.escape, OWN_NAMES))})(:\d+)?", re.IGNORECASE)


async def serve_http(handle: Callable[[Exchange], Awaitable[None]], listener: socket.socket) -> None:
    """Runs until it is cancelled."""

    async def respond(request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request)
        if not (
            _LOCAL.fullmatch(request.host) and _LOCAL.fullmatch(request.headers.get("Origin", "localhost"))
        ):
            # Any web page can make its visitor's browser send a request here.
            await exchange.refuse(HTTPStatus.FORBIDDEN, "The proxy serves only programs on its own machine.")
        elif request.method == "POST" and request.content_type != JSON:
            await exchange.refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Send the message as {JSON}.")
        else:
            await handle(exchange)
        return web.Response(status=HTTPStatus.BAD_GATEWAY) if exchange.response is None else exchange.response

    application = web.Application(client_max_size=MAX_MESSAGE_BYTES)
    application.add_routes(
        web.route(method, path, respond) for method in ("GET", "POST", "DELETE") for path in ("/mcp", "/mcp/")
    )
    async with running(application, handler_cancellation=True, shutdown_timeout=_DRAIN_SECONDS) as runner:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
