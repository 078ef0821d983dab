"""What every long-running command shares: metrics, health, readiness and JSON logs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from sealtrail.cli.output import log, logs_are_json, start_logging
from sealtrail.errors import SealtrailError
from sealtrail.service.daemons import Monitor, open_monitor
from sealtrail.settings.sections import Settings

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
    """Opens the monitor of a command with `monitor_options`. With JSON logs, a crash is JSON too."""
    if settings.monitor.json_logs:
        start_logging(as_json=True)
    port = click.get_current_context().meta.get("monitor_port")
    with open_monitor(settings.monitor, stop, port, once=once) as monitor:
        try:
            yield monitor
        except Exception as error:
            if isinstance(error, _REPORTED_BY_MAIN) or not logs_are_json():
                raise
            log.exception("The process failed with %s.", type(error).__name__)
            raise SystemExit(1) from None
