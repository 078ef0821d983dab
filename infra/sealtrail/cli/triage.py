"""The subcommands of `alerts` that record an act."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from sealtrail.base.times import NS_PER_MS, format_ms
from sealtrail.cli.alert_options import Words, agent_option, rule_option, selection_options
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    parse_end,
    reason_option,
)
from sealtrail.cli.output import print_json, print_table, say, warn
from sealtrail.cli.reading import exit_if_tampered
from sealtrail.service import triage
from sealtrail.service.actors import shown
from sealtrail.service.alerts import AlertQueue, Selection, headline, open_queue, standing
from sealtrail.service.deployment import Actor, Deployment

_note_option = click.option("--reason", "--comment", "text", default="", help="It is sealed with the act.")


def report_gaps(queue: AlertQueue) -> None:
    for gap in queue.gaps:
        warn(gap)
    if queue.archive:
        exit_if_tampered(queue.archive.report)


def wants_json(as_json: bool) -> bool:
    parent = click.get_current_context().parent
    return as_json or bool(parent and parent.params["as_json"])


def _step(name: str, done: str) -> Callable[[Callable[..., triage.Changed]], click.Command]:
    """Makes a command of a function that takes the deployment, the actor, the target and its own options."""

    def as_command(act: Callable[..., triage.Changed]) -> click.Command:
        @click.command(name, epilog="Give ids, or their first characters, or filters, or --all.")
        @config_option
        @click.argument("ids", metavar="[ID]...", nargs=-1)
        @click.option("--all", "every", is_flag=True, help="Every alert in the list.")
        @selection_options
        @by_option
        @json_option
        @wraps(act)
        def run(
            ids: tuple[str, ...],
            every: bool,
            selection: Selection | None,
            by: str | None,
            as_json: bool,
            **own: Any,
        ) -> None:
            if bool(ids) == bool(every or selection):
                raise click.UsageError("Say which alerts: give either their ids, or filters, or --all.")
            deployment = current_deployment()
            queue = open_queue(deployment)
            changed = act(
                deployment, current_actor(by), triage.Target(queue, ids or selection or Selection()), **own
            )
            for one in changed.alerts:
                if wants_json(as_json):
                    print_json(one.fields())
                else:
                    say(f"{headline(one.alert)} {standing(one)}")
            if changed.alerts or changed.unchanged:
                rest = f" Left as they were: {changed.unchanged:,}." if changed.unchanged else ""
                warn(f"Alerts {done}: {len(changed.alerts):,}.{rest}")
            else:
                warn("No alerts match, so nothing was recorded.")
            report_gaps(queue)

        return run

    return as_command


@_step("ack", "acknowledged")
@_note_option
def ack(deployment: Deployment, actor: Actor, target: triage.Target, text: str) -> triage.Changed:
    """Record that somebody is looking at these alerts."""
    return triage.acknowledge(deployment, actor, target, text)


@_step("assign", "assigned")
@click.option("--to", "assignee", required=True, metavar="NAME", help="Who takes them, or nobody.")
@_note_option
def assign(
    deployment: Deployment, actor: Actor, target: triage.Target, assignee: str, text: str
) -> triage.Changed:
    """Give alerts to somebody."""
    return triage.assign(deployment, actor, target, assignee, text)


@_step("comment", "commented on")
@click.option("--text", "--reason", "text", required=True, help="It is redacted, and then locked for years.")
def comment(deployment: Deployment, actor: Actor, target: triage.Target, text: str) -> triage.Changed:
    """Add a comment to the history of alerts."""
    return triage.comment(deployment, actor, target, text)


@_step("close", "closed")
@click.option(
    "--as", "resolution", type=Words(triage.RESOLUTIONS), required=True, help="What it proved to be."
)
@reason_option
def close(
    deployment: Deployment, actor: Actor, target: triage.Target, resolution: Any, reason: str
) -> triage.Changed:
    """Close alerts. One whose episode gains a later violation becomes new again."""
    return triage.close(deployment, actor, target, resolution, reason)


@_step("reopen", "reopened")
@_note_option
def reopen(deployment: Deployment, actor: Actor, target: triage.Target, text: str) -> triage.Changed:
    """Make closed or acknowledged alerts new again."""
    return triage.reopen(deployment, actor, target, text)


@click.command("silence")
@config_option
@rule_option
@agent_option
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="A name or a pattern. May be repeated.")
@click.option(
    "--until",
    "--for",
    "until_ns",
    required=True,
    metavar="TIME",
    callback=parse_end,
    help="A time, or a length such as 2h. At most 7 days.",
)
@reason_option
@by_option
@json_option
def silence(until_ns: int, reason: str, by: str | None, as_json: bool, **pattern: tuple[str, ...]) -> None:
    """Stop forwarding the alerts that match, and print the silence's id. They are still raised and sealed."""
    until_ms = until_ns // NS_PER_MS
    placed = triage.place_silence(current_deployment(), current_actor(by), reason, until_ms, **pattern)
    if wants_json(as_json):
        print_json(placed.fields())
    else:
        say(placed.id)
    warn(f"Silenced until {format_ms(until_ms)}. `sealtrail alerts unsilence ID` ends it sooner.")


@click.command("silences")
@config_option
@json_option
def silences(as_json: bool) -> None:
    """List the silences that stand."""
    found = [one.fields() for one in triage.list_silences(current_deployment())]
    if wants_json(as_json):
        for fields in found:
            print_json(fields)
    elif found:
        titles = ("id", "until", "rules", "agents", "tools", "by", "reason")
        named = ({**fields, "by": shown(fields["by"], fields["signed"])} for fields in found)
        cells = ([fields[title] for title in titles] for fields in named)
        rows = [
            [cell if isinstance(cell, str) else ", ".join(cell) or "any" for cell in row] for row in cells
        ]
        print_table(titles, rows)
    else:
        warn("No silence stands.")


@click.command("unsilence")
@config_option
@click.argument("prefix", metavar="ID")
@_note_option
@by_option
def unsilence(prefix: str, text: str, by: str | None) -> None:
    """Lift a silence. What it has held back is not sent afterwards."""
    warn(f"Lifted {triage.lift_silence(current_deployment(), current_actor(by), prefix, text).id}.")


COMMANDS = (ack, assign, comment, close, reopen, silence, silences, unsilence)
