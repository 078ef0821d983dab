"""Listens until it is told to stop, then answers the requests under way."""

import asyncio
import logging
import ssl
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from sealtrail.base.hosts import url_of
from sealtrail.errors import ConfigError
from sealtrail.settings.sections import ConsoleSettings, GatewaySettings

IDLE_SECONDS = 75
_MAX_WAITING_CONNECTIONS = 1024
_STOP_CHECK_SECONDS = 0.1

# aiohttp logs a malformed request with its bytes, which may hold a token.
_unheard = logging.Logger("sealtrail.http", logging.CRITICAL)


def tls_context(settings: GatewaySettings | ConsoleSettings, section: str) -> ssl.SSLContext | None:
    """None if the settings name no certificate. `section` is their name in the file."""
    if settings.tls_cert_file is None:
        if settings.tls_key_file is not None:
            raise ConfigError(f"{section}.tls_key_file is set.", fix=f"Set {section}.tls_cert_file too.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
    except OSError as error:
        raise ConfigError(
            f"Cannot load the TLS certificate and key: {error.strerror}. {section}.tls_cert_file and "
            f"{section}.tls_key_file must name a matching pair of PEM files, with no passphrase."
        ) from None
    return context


@asynccontextmanager
async def running(application: web.Application, **options: Any) -> AsyncIterator[web.AppRunner]:
    """A runner that logs no request, and listens nowhere yet. `options` are aiohttp's."""
    runner = web.AppRunner(application, access_log=None, logger=_unheard, **options)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


async def serve(
    application: web.Application,
    settings: GatewaySettings | ConsoleSettings,
    tls: ssl.SSLContext | None,
    stop: threading.Event,
    on_listening: Callable[[str], None],
    *,
    drain_seconds: float,
) -> None:
    async with running(application, keepalive_timeout=IDLE_SECONDS, shutdown_timeout=drain_seconds) as runner:
        try:
            await web.TCPSite(
                runner, settings.host, settings.port, ssl_context=tls, backlog=_MAX_WAITING_CONNECTIONS
            ).start()
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}.",
                fix="Choose another --host or --port.",
            ) from None
        on_listening(url_of("https" if tls else "http", *runner.addresses[0][:2]))
        while not stop.is_set():
            await asyncio.sleep(_STOP_CHECK_SECONDS)
