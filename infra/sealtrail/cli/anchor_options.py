"""The options by which an auditor says whose anchors count."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sealtrail.base.times import parse_duration
from sealtrail.cli.options import FILE
from sealtrail.errors import FormatError
from sealtrail.service.deployment import Deployment

if TYPE_CHECKING:
    from sealtrail.service.notaries import AnchorTrust

Command = TypeVar("Command", bound=Callable[..., Any])


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    if value not in (None, ()):
        ctx.meta.setdefault("anchor_trust", {})[option.name] = value


def _remember_seconds(ctx: click.Context, option: click.Parameter, text: str | None) -> None:
    try:
        _remember(ctx, option, None if text is None else parse_duration(text))
    except FormatError as error:
        raise click.BadParameter(str(error)) from None


def anchor_options(command: Command) -> Command:
    option = partial(click.option, expose_value=False, callback=_remember)
    options = (
        option(
            "--tsa-root", "root_files", type=FILE, multiple=True, help="Require time stamps under this PEM."
        ),
        option(
            "--witness-policy",
            "witnesses_file",
            type=FILE,
            help="Require this quorum, and ask its witnesses.",
        ),
        option(
            "--anchor-within",
            "allowance_seconds",
            metavar="TIME",
            callback=_remember_seconds,
            help="How soon a manifest must be anchored, like 90m. Default: 1d.",
        ),
        option("--origin", metavar="NAME", help="The anchor log's name. Default: it follows from the keys."),
    )
    for add in reversed(options):
        command = add(command)
    return command


def current_trust(deployment: Deployment) -> "AnchorTrust | None":
    """None if none of `anchor_options` was given."""
    if not (given := click.get_current_context().meta.get("anchor_trust")):
        return None
    from sealtrail.service.notaries import anchor_trust  # its libraries are slow to import

    return anchor_trust(deployment, **given)
