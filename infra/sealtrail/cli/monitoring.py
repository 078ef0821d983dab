"""What every long-running command shares: metrics, health, readiness and JSON logs."""

import errno
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sealtrail.cli.output import log, logs_are_json, start_logging
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.monitoring.monitor import Monitor
from sealtrail.settings.sections import Settings

if TYPE_CHECKING:
    from sealtrail.monitoring.server import MonitorServer

Command = TypeVar("Command", bound=Callable[..., Any])
_REPORTED_BY_MAIN = (SealtrailError, ModuleNotFoundError, click.ClickException, click.exceptions.Exit)


def _remember_port(ctx: click.Context, _: click.Parameter, port: int | None) -> None:
    ctx.meta["monitor_port"] = port


def _choose_json(_: click.Context, __: click.Parameter, chosen: bool) -> None:
    if chosen:  # at once, so that an error in the settings is JSON too
        start_logging(as_json=True)


def monitor_options(command: Command) -> Command:
    port = click.option(
        "--monitor-port",
        type=click.IntRange(0, 65_535),
        metavar="PORT",
        expose_value=False,
        callback=_remember_port,
        help="Serve /metrics, /healthz and /readyz. Default: monitor.port, else off. 0 picks one.",
    )
    logs = click.option(
        "--json-logs",
        is_flag=True,
        expose_value=False,
        callback=_choose_json,
        help="Log a JSON object a line.",
    )
    return port(logs(command))


@contextmanager
def monitoring(settings: Settings, stop: threading.Event, *, once: bool = False) -> Iterator[Monitor]:
    """For a command with `monitor_options`. A single run leaves the settings' port to those that stay."""
    if settings.monitor.json_logs:
        start_logging(as_json=True)
    asked = click.get_current_context().meta.get("monitor_port")
    port = asked if asked is not None or once else settings.monitor.port
    monitor = Monitor(settings.monitor, stop, served=port is not None)
    with ExitStack() as cleanup:
        cleanup.callback(monitor.close)
        if port is not None:
            server = _listen(monitor, settings.monitor.host, port, may_move=asked is None)
            log.info("Serving /metrics, /healthz and /readyz at %s", cleanup.enter_context(server).url)
        try:
            yield monitor
        except Exception as error:
            if isinstance(error, _REPORTED_BY_MAIN) or not logs_are_json():
                raise
            log.exception("The process failed with %s.", type(error).__name__)
            raise SystemExit(1) from None


def _listen(monitor: Monitor, host: str, port: int, *, may_move: bool) -> "MonitorServer":
    from sealtrail.monitoring.server import MonitorServer

    try:
        return MonitorServer(monitor, host, port)
    except OSError as error:
        if may_move and error.errno == errno.EADDRINUSE:  # any number of processes may share the settings
            log.warning("monitor.port %d is taken. Give each process its own, with --monitor-port.", port)
            return _listen(monitor, host, 0, may_move=False)
        raise ConfigError(
            f"Cannot serve metrics on {host}, port {port}: {error.strerror}.",
            fix="Choose another --monitor-port or monitor.host.",
        ) from None
