import threading
from pathlib import Path

import click
import msgspec

from sealtrail.base.times import format_time, from_ns, parse_ns
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    range_options,
    reason_option,
    yes_option,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.people import person_options, read_identifiers
from sealtrail.cli.reading import key_option, location_argument, span_of
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import FormatError
from sealtrail.service.actors import shown
from sealtrail.service.holds import HeldEvents, HoldRow, Holds

case_argument = click.argument("case")


@click.group("hold")
@config_option
def command() -> None:
    """Keep a range of time from being deleted, for as long as a case needs it."""


@command.command()
@config_option
@case_argument
@range_options
@person_options
@click.option(
    "--session", metavar="ID", help="Only this session, and the events that name it as their parent."
)
@by_option
@reason_option
@key_option
def place(
    case: str,
    since_ns: int | None,
    until_ns: int | None,
    person: tuple[str, ...],
    person_file: Path | None,
    session: str | None,
    by: str | None,
    reason: str,
    key_files: tuple[Path, ...],
) -> None:
    """Hold for CASE the events that arrived in a range of time, or claim a time in it.

    Without --until, it also holds all that is yet to come. With --person or --session, others can still be
    erased.
    """
    span = span_of(since_ns, until_ns)
    identifiers = read_identifiers(person, person_file) if person or person_file else None
    holds = Holds(current_deployment(), key_files)
    placed = holds.place(current_actor(by), case, reason, span, identifiers=identifiers, session=session)
    say(f"{case.strip()} holds {_describe(placed.hold)}. Objects flagged: {placed.flagged:,}.")
    if placed.events:
        _print_held_events(placed.events)
    if placed.hold.person:
        warn("It protects the identifiers that were given. Any other of this person's can still be erased.")
    for gap in placed.not_searched:
        warn(f"Not searched: {gap}.")


def _print_held_events(held: HeldEvents) -> None:
    if not held.events:
        say("It holds no sealed event so far, by the broker's time or by the time that events claim.")
    else:
        say(f"Sealed events held: {held.events:,}.")
    if held.arrivals:
        since, until = (
            format_time(time) if time else None for time in (held.arrivals.since, held.arrivals.until)
        )
        say(
            f"Of those, {held.arrived_outside:,} only claim a time in the range. They arrived "
            f"{_describe_range(since, until)}, so those objects are flagged too."
        )
    warn("It also covers events that are not sealed yet. If you import older ones later, place it again.")


@command.command()
@config_option
@case_argument
@by_option
@reason_option
@key_option
def release(case: str, by: str | None, reason: str, key_files: tuple[Path, ...]) -> None:
    """End every hold of CASE. What another case holds stays held."""
    lifted = Holds(current_deployment(), key_files).release(current_actor(by), case, reason)
    say(f"{case.strip()} is released. Objects no longer flagged: {lifted:,}.")


@command.command("list")
@config_option
@location_argument
@click.option("--all", "released_too", is_flag=True, help="Released holds too.")
@key_option
@json_option
def list_(location: str | None, key_files: tuple[Path, ...], released_too: bool, as_json: bool) -> None:
    """Print the holds in force. It needs read access alone."""
    service = Holds(current_deployment(), key_files)
    holds = service.rows(location, released_too=released_too)
    for hold in holds:
        if as_json:
            print_json(msgspec.to_builtins(hold))
            continue
        say(f"{hold.case}: {_describe(hold)}")
        for verb, act in (("placed", hold.placed), ("released", hold.released)):
            if act:
                say(f"  {verb} by {shown(act.by, act.signed)} at {act.at}: {act.reason}")
        if hold.release_awaits_act:
            say("  A release is written, and counts once its act is found.")
    if not holds:
        none = "No hold is in force." if service.can_judge_releases else "No hold is without a release."
        warn("No hold was ever placed." if released_too else none)


@command.command()
@config_option
@key_option
@monitor_options
@click.option("--follow", is_flag=True, help="Keep running, and flag what is sealed from now on.")
def apply(key_files: tuple[Path, ...], follow: bool) -> None:
    """Flag all that the holds in force cover, again. It lifts nothing."""
    deployment = current_deployment()
    holds, stop = Holds(deployment, key_files), stop_on_signals() if follow else threading.Event()
    with monitoring(deployment.settings, stop, once=not follow) as monitor:
        in_force, flagged = holds.flag_all()
        say(f"Holds in force: {in_force:,}. Objects flagged: {flagged:,}.")
        if follow:
            holds.keep_flagging(stop, monitor)


@command.command()
@config_option
@case_argument
@click.option(
    "--retain-until", required=True, metavar="TIME", help="The locks' new end (UTC unless it says)."
)
@by_option
@reason_option
@key_option
@yes_option
def extend(
    case: str, retain_until: str, by: str | None, reason: str, key_files: tuple[Path, ...], yes: bool
) -> None:
    """Lengthen the retention of what CASE holds now. This cannot be undone, so it asks first."""
    try:
        end = from_ns(parse_ns(retain_until))
    except FormatError as error:
        raise click.UsageError(f"--retain-until: {error}.") from None
    holds = Holds(current_deployment(), key_files)
    plan = holds.plan_extension(current_actor(by), case, reason, end)
    totals, until = plan.totals, format_time(plan.until)
    if not totals.versions:
        say(f"Nothing to extend: {case.strip()} holds no object whose lock ends before {until}.")
        return
    first = totals.first_unlocks
    warn(
        f"This locks {totals.versions:,} objects ({totals.size:,} bytes) until {until}, which is "
        f"{plan.days_from_now:,} days from now."
        + (f" The first of their locks now ends at {format_time(first)}." if first else "")
    )
    warn("Nobody can undo it, not even the account's owner. Releasing the case does not shorten it.")
    if not yes and not click.confirm("Extend the retention?", err=True):
        raise click.ClickException("Nothing was changed.")
    say(f"Objects now locked until {until}: {holds.extend(plan):,}.")


def _describe(hold: HoldRow) -> str:
    times = _describe_range(hold.since, hold.until)
    if hold.arrivals:
        return f"the objects {times}, in which events arrived that claim a held time"
    if hold.person:
        return f"one person, {times}"
    return f"session {hold.session}, {times}" if hold.session else times


def _describe_range(since: str | None, until: str | None) -> str:
    return f"from {since or 'the start'} " + (f"until {until}" if until else "on, with no end")
