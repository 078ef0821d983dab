import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from sealtrail.archive.location import open_store
from sealtrail.archive.s3 import S3Store
from sealtrail.base.times import ALL_TIME, Span, from_ns, parse_ns
from sealtrail.base.times import format_time as when
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import (
    config_option,
    current_settings,
    json_option,
    since_option,
    until_option,
    yes_option,
)
from sealtrail.cli.output import print_json, progress, say, warn
from sealtrail.cli.people import person_options, read_identifiers, refuse_naming
from sealtrail.cli.reading import key_option, location_argument, open_archive, span_of, trusted_keys
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import ConfigError, FormatError, UnavailableError
from sealtrail.holds.background import BackgroundApplier
from sealtrail.holds.contents import Contents, contents_of
from sealtrail.holds.extension import Extension
from sealtrail.holds.flags import HoldApplier
from sealtrail.holds.register import (
    EVERYBODY,
    MAX_CASE_CHARS,
    MAX_TEXT_CHARS,
    Attribution,
    Hold,
    Scope,
    active_holds,
    list_holds,
)
from sealtrail.monitoring.monitor import Heartbeat
from sealtrail.people.holds import person_to_hold, session_as_recorded
from sealtrail.privacy.factory import open_redactor
from sealtrail.settings.sections import Settings, required
from sealtrail.writer.prepare import prepare

MAX_RETAIN_DAYS = 36_500
T = TypeVar("T")

log = logging.getLogger(__name__)


def _checked(text: str, name: str, limit: int) -> str:
    if not 0 < len(text.strip()) <= limit or text != text.encode(errors="replace").decode():
        raise click.UsageError(f"{name} takes 1 to {limit:,} characters of text.")
    return text.strip()


case_argument = click.argument("case", callback=lambda _, __, text: _checked(text, "CASE", MAX_CASE_CHARS))


@click.group("hold")
@config_option
def command() -> None:
    """Keep a range of time from being deleted, for as long as a case needs it."""


@command.command()
@config_option
@case_argument
@since_option
@until_option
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
    by: str,
    reason: str,
    key_files: tuple[Path, ...],
) -> None:
    """Hold for CASE the events that arrived in a range of time, or claim a time in it.

    Without --until, it also holds all that is yet to come. With --person or --session, others can still be
    erased.
    """
    span, settings = span_of(since_ns, until_ns), current_settings()
    act = _act(by, reason, settings)
    if span.since and span.since == span.until:
        raise click.UsageError("The range is empty: --until is not part of it. For one day, give the next.")
    retain_days = required(settings.archive.retain_days, "archive.retain_days")
    scope, who = EVERYBODY, None
    if person or person_file:
        if session is not None:
            raise click.UsageError("Give --person or --session. For both, place the case twice.")
        typed = read_identifiers(person, person_file)
        refuse_naming(typed, {"CASE": case, "--reason": reason, "--by": by})
        who = person_to_hold(settings, typed)
        scope = Scope(pseudonyms=(*who.marks.codes, *who.name_parts.codes))
    elif session is not None:
        scope = Scope(session=session_as_recorded(settings, _checked(session, "--session", MAX_TEXT_CHARS)))
    with progress("Holding") as advance:
        flags = HoldApplier(S3Store(settings.archive), trusted_keys(key_files, settings), advance)

        def hold_range(span: Span, scope: Scope) -> Hold:
            hold = flags.register.find(case, span, scope)
            details = {"case": case, **_span_as_json(span), **_scope_as_json(scope)}
            record_action(settings, "hold_placed", act.by, reason, details)
            hold = hold or flags.register.place(case, span, act, retain_days, scope)
            _finishing(partial(flags.apply, in_full=[hold.id]), "placed, but not all is flagged yet")
            return hold

        hold, archive, contents = hold_range(span, scope), open_archive(None, key_files), None
        if (span, scope) != (ALL_TIME, EVERYBODY):
            read = partial(contents_of, hold, archive, who.matches if who else lambda _: True, advance)
            contents = _finishing(read, "placed, but imported events were not looked for")
            if contents.arrivals:
                hold_range(contents.arrivals, replace(scope, arrivals=True))
    say(f"{case} holds {_describe(hold)}. Objects flagged: {flags.changed['held']:,}.")
    if contents:
        _print_contents(contents)
    if who:
        warn("It protects the identifiers that were given. Any other of this person's can still be erased.")
    for gap in who.not_searched if who else ():
        warn(f"Not searched: {gap}.")
    if archive.report.verdict != "intact":
        warn("Not searched: the part of the archive that does not verify, which `sealtrail verify` names.")


def _print_contents(contents: Contents) -> None:
    if not contents.events:
        say("It holds no sealed event so far, by the broker's time or by the time that events claim.")
    else:
        say(f"Sealed events held: {contents.events:,}.")
    if contents.arrivals:
        say(
            f"Of those, {contents.arrived_outside:,} only claim a time in the range. They arrived "
            f"{_describe_span(contents.arrivals)}, so those objects are flagged too."
        )
    warn("`erase` also respects it for what is not sealed yet. After an import, place it again to flag that.")


@command.command()
@config_option
@case_argument
@by_option
@reason_option
@key_option
def release(case: str, by: str, reason: str, key_files: tuple[Path, ...]) -> None:
    """End every hold of CASE. What another case holds stays held."""
    settings = current_settings()
    act = _act(by, reason, settings)
    retain_days = required(settings.archive.retain_days, "archive.retain_days")
    with progress("Releasing") as advance:
        flags = HoldApplier(S3Store(settings.archive), trusted_keys(key_files, settings), advance)
        holds = _of_case(case, flags.register.holds())
        record_action(settings, "hold_released", act.by, reason, {"case": holds[0].case})
        if in_force := [hold for hold in holds if not hold.released]:
            flags.register.release(in_force, holds[0].case, act, retain_days)
        _finishing(lambda: flags.lift(holds), "released, but not all flags are lifted yet")
    say(f"{case} is released. Objects no longer flagged: {flags.changed['lifted']:,}.")


@command.command("list")
@config_option
@location_argument
@click.option("--all", "released_too", is_flag=True, help="Released holds too.")
@json_option
def list_(location: str | None, released_too: bool, as_json: bool) -> None:
    """Print the holds in force. It needs read access alone."""
    holds = (list_holds if released_too else active_holds)(open_store(location, current_settings().archive))
    for hold in holds:
        if as_json:
            acts = {"placed": _act_as_json(hold.placed), "released": _act_as_json(hold.released)}
            print_json({"case": hold.case, **_span_as_json(hold.span), **_scope_as_json(hold.scope), **acts})
            continue
        say(f"{hold.case}: {_describe(hold)}")
        for verb, act in (("placed", hold.placed), ("released", hold.released)):
            if act:
                say(f"  {verb} by {act.by} at {when(act.at)}: {act.reason}")
    if not holds:
        warn("No hold was ever placed." if released_too else "No hold is in force.")


@command.command()
@config_option
@key_option
@monitor_options
@click.option("--follow", is_flag=True, help="Keep running, and flag what is sealed from now on.")
def apply(key_files: tuple[Path, ...], follow: bool) -> None:
    """Flag all that the holds in force cover, again. It lifts nothing."""
    settings = current_settings()
    store = S3Store(settings.archive)
    stop = stop_on_signals() if follow else threading.Event()
    monitor = click.get_current_context().with_resource(monitoring(settings, stop, once=not follow))
    with progress("Holding") as advance:
        flags = HoldApplier(store, trusted_keys(key_files, settings), advance)
        flags.apply(in_full=(ids := [hold.id for hold in flags.register.active()]))
    say(f"Holds in force: {len(ids):,}. Objects flagged: {flags.changed['held']:,}.")
    if follow:
        keeper = BackgroundApplier(
            store, lambda: trusted_keys(key_files, settings), lambda e: log.warning("%s", e)
        )
        monitor.add("holds", pulse := Heartbeat())
        with keeper.running(settings.sealer.period_seconds):
            while not stop.wait(0.5):
                pulse.beat(keeper.problem)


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
    case: str, retain_until: str, by: str, reason: str, key_files: tuple[Path, ...], yes: bool
) -> None:
    """Lengthen the retention of what CASE holds now. This cannot be undone, so it asks first."""
    settings = current_settings()
    act = _act(by, reason, settings)
    until, store = _retention_end(retain_until, act.at), S3Store(settings.archive)
    holds = _of_case(case, active_holds(store))
    extension = Extension(store, trusted_keys(key_files, settings), holds, until)
    with progress("Reading locks") as advance:
        plan = extension.plan(advance)
    if not plan.versions:
        say(f"Nothing to extend: {case} holds no object whose lock ends before {when(until)}.")
        return
    warn(
        f"This locks {plan.versions:,} objects ({plan.size:,} bytes) until {when(until)}, which is "
        f"{(until - act.at).days:,} days from now."
        + (f" The first of their locks now ends at {when(plan.first_unlocks)}." if plan.first_unlocks else "")
    )
    warn("Nobody can undo it, not even the account's owner. Releasing the case does not shorten it.")
    if not yes and not click.confirm("Extend the retention?", err=True):
        raise click.ClickException("Nothing was changed.")
    details = {"case": holds[0].case, "retain_until": when(until), "objects": plan.versions}
    record_action(settings, "retention_extended", act.by, reason, details)
    with progress("Extending", plan.versions) as advance:
        done = extension.carry_out(advance)
    say(f"Objects now locked until {when(until)}: {done.versions:,}.")


def _finishing(work: Callable[[], T], state: str) -> T:
    try:
        return work()
    except UnavailableError as error:
        raise UnavailableError(f"{error}\nThe hold is {state}. Run this command again.") from None


def _act(by: str, reason: str, settings: Settings) -> Attribution:
    by, reason = _checked(by, "--by", MAX_CASE_CHARS), _checked(reason, "--reason", MAX_TEXT_CHARS)
    # The register is locked like the archive, so a secret pasted into the reason must not reach it.
    event = prepare(
        {"kind": "operator_action", "agent_id": by, "reason": reason}, open_redactor(settings, masking=True)
    )
    return Attribution(by, event["reason"], datetime.now(UTC))


def _of_case(case: str, holds: list[Hold]) -> list[Hold]:
    if found := [hold for hold in holds if hold.is_for(case)]:
        return found
    raise ConfigError(f"No hold is in force for {case}. `sealtrail hold list` shows the cases.")


def _retention_end(text: str, now: datetime) -> datetime:
    try:
        until = from_ns(parse_ns(text)).replace(microsecond=0)
    except FormatError as error:
        raise click.UsageError(f"--retain-until: {error}.") from None
    if not now < until <= now + timedelta(days=MAX_RETAIN_DAYS):
        raise click.UsageError(f"--retain-until must lie within the next {MAX_RETAIN_DAYS:,} days.")
    return until


def _describe(hold: Hold) -> str:
    scope, span = hold.scope, _describe_span(hold.span)
    if scope.arrivals:
        return f"the objects {span}, in which events arrived that claim a held time"
    if scope.pseudonyms:
        return f"one person, {span}"
    return f"session {scope.session}, {span}" if scope.session else span


def _scope_as_json(scope: Scope) -> dict[str, Any]:
    """Only the keys that apply."""
    keys = {"person": bool(scope.pseudonyms), "session": scope.session, "arrivals": scope.arrivals}
    return {name: value for name, value in keys.items() if value}


def _describe_span(span: Span) -> str:
    since = when(span.since) if span.since else "the start"
    return f"from {since} until {when(span.until)}" if span.until else f"from {since} on, with no end"


def _span_as_json(span: Span) -> dict[str, Any]:
    return {"since": span.since and when(span.since), "until": span.until and when(span.until)}


def _act_as_json(act: Attribution | None) -> dict[str, str] | None:
    return {"by": act.by, "reason": act.reason, "at": when(act.at)} if act else None
