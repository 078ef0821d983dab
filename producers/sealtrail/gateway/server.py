"""Serves the gateway, by TLS unless it stays on this machine."""

import ssl
import threading
from collections.abc import Callable

from aiohttp import web

from sealtrail.base.hosts import is_loopback
from sealtrail.errors import ConfigError
from sealtrail.serving import server
from sealtrail.settings.sections import GatewaySettings


def tls_context(settings: GatewaySettings) -> ssl.SSLContext | None:
    """None for plain HTTP, which leaves this machine only if the settings say so."""
    context = server.tls_context(settings, "gateway")
    if not (context or settings.allow_plaintext or is_loopback(settings.host)):
        raise ConfigError(
            f"On {settings.host}, tokens would cross the network unencrypted.",
            fix="Set gateway.tls_cert_file and gateway.tls_key_file, or gateway.allow_plaintext = true "
            "behind a proxy that ends TLS.",
        )
    return context


async def serve(
    application: web.Application,
    settings: GatewaySettings,
    stop: threading.Event,
    on_listening: Callable[[str], None],
    *,
    drain_seconds: float,
) -> None:
    tls = tls_context(settings)
    await server.serve(application, settings, tls, stop, on_listening, drain_seconds=drain_seconds)
