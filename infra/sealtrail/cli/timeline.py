from pathlib import Path

import click

from sealtrail.auditor.reader import ALL_TIME
from sealtrail.auditor.timeline.describing import cut, describe, dollars
from sealtrail.auditor.timeline.selecting import Clock, Subject, Timeline
from sealtrail.cli.options import FILE, config_option, json_option, since_option, until_option
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.querying import Source, cached_option, source_options, write_page
from sealtrail.cli.reading import exit_if_tampered, span_of

MAX_FIELD_CHARS = 300
MAX_INDENTED_DEPTH = 8


@click.command("timeline")
@config_option
@click.option("--session", metavar="ID", help="The calls of this session.")
@click.option("--agent", metavar="ID", help="The calls of this agent.")
@click.option("--trace", metavar="ID", help="The calls of this trace.")
@click.option(
    "--hand-offs/--no-hand-offs",
    default=True,
    help="Include the agents that it handed work to. On by default.",
)
@since_option
@until_option
@click.option(
    "--clock",
    type=click.Choice(["agent", "broker"], case_sensitive=False),
    default="agent",
    show_default=True,
    help="Order and select by when the agent says it happened, or by when Kafka received it.",
)
@json_option
@click.option("--html", "page_file", type=FILE, help="Write a self-contained page to this file.")
@source_options
@cached_option
def command(
    session: str | None,
    agent: str | None,
    trace: str | None,
    hand_offs: bool,
    since_ns: int | None,
    until_ns: int | None,
    clock: Clock,
    as_json: bool,
    page_file: Path | None,
    source: Source,
    cached: bool,
) -> None:
    """Show what a session, agent or trace did, a call at a time, from the archive at LOCATION.

    Only what verifies is shown; it exits 1 if anything did not.
    """
    subject = Subject(session, agent, trace and trace.strip().lower())
    if not subject.given:
        raise click.UsageError("Say whose calls to show, with --session, --agent or --trace.")
    if as_json and page_file:
        raise click.UsageError("Choose one of --json and --html.")
    span, archive = span_of(since_ns, until_ns), source.archive()
    # An event that claims a time in the range may have been sealed at any other.
    with source.tables(archive, span if clock == "broker" else ALL_TIME, cached=cached) as tables:
        timeline = Timeline(tables, subject, span, clock, hand_offs=hand_offs)
        totals = timeline.totals()
        if page_file:
            from sealtrail.auditor.pages.rendering import timeline_page

            write_page(page_file, timeline_page(timeline, archive, tables.snapshot.checked_at))
        elif as_json:
            for call in timeline.calls():
                print_json(call)
        elif totals["calls"]:
            _print(timeline)
            say(
                "Calls: {calls:,}. Succeeded: {success:,}. Failed: {failure:,}. Rejected: {rejected:,}. "
                "Unfinished: {started:,}. Cost: {cost}.".format(**totals, cost=dollars(totals["cost_usd"]))
            )
    if not totals["calls"]:
        warn(f"No sealed call matches {subject}{' in that range' * (span != ALL_TIME)}.")
    if totals["other_clock"]:
        other = "broker" if clock == "agent" else "agent"
        warn(f"Calls left out that the {other}'s clock puts in the range: {totals['other_clock']:,}.")
    exit_if_tampered(archive.report)


def _print(timeline: Timeline) -> None:
    for call, status, measures, hand_off, facts, warnings in describe(timeline.calls(), MAX_FIELD_CHARS):
        indent = "    " * min(call["hand_off_depth"], MAX_INDENTED_DEPTH)
        if hand_off:
            say(f"{indent}-> {cut(hand_off, MAX_FIELD_CHARS)}")
        time = call["timestamp" if timeline.clock == "agent" else "broker_time"][:23] + "Z"
        names = (cut(call[name] or "", MAX_FIELD_CHARS) for name in ("agent_id", "tool_name"))
        say(f"{indent}{time}  {status.upper():<10}  {'  '.join(names)}  {measures}".rstrip())
        if timeline.subject.session_id is None and call["session_id"]:
            facts.insert(0, ("session", cut(call["session_id"], MAX_FIELD_CHARS)))
        place = f"{call['record_hash']} (partition {call['partition']}, offset {call['offset']})"
        for label, text in [*facts, *(("warning", text) for text in warnings), ("record", place)]:
            say(f"{indent}    {label:<14}{text}")
        say()
