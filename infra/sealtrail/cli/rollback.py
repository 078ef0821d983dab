import shlex
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from sealtrail.base.times import format_time
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    policy_option,
    yes_option,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.service.rollback import Plan, RestorePoint, Rollback

MAX_PRINTED_PATHS = 100
_VERBS = {"added": "bring back", "removed": "remove", "changed": "change back"}


@click.command("rollback")
@config_option
@click.option("--agent", required=True, help="The agent whose workspace it is.")
@policy_option
@click.option("--session", help="Go back to before this session's first call.")
@click.option("--call", "call_id", help="Go back to before this call: its intent's id, or the start of it.")
@click.option("--list", "listing", is_flag=True, help="Only list the calls that have a snapshot.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option("--reason", default="", help="Why. It is sealed with the act.")
@by_option
@yes_option
@json_option
def command(
    agent: str,
    policy_file: Path | None,
    session: str | None,
    call_id: str | None,
    listing: bool,
    dry_run: bool,
    reason: str,
    by: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Put an agent's workspace back as it was before a session or a call.

    Every later change goes, whoever made it. A snapshot is taken first, so that the rollback can be undone.
    """
    rollback = Rollback(current_deployment(policy_file), agent)
    if listing:
        _print_points(rollback.points(session), as_json)
        return
    plan = rollback.plan(session, call_id)
    tell = warn if as_json else say
    _print_plan(plan, tell)
    if plan.changes and not dry_run:
        if not yes:
            click.confirm("Roll back?", abort=True, err=True)
        plan = rollback.apply(current_actor(by), plan.before.call_id, reason)
    if plan.undo_call_id:
        tell(f"Rolled back. To undo that, run this command with --call {plan.undo_call_id} and no --session.")
    if as_json:
        print_json(msgspec.to_builtins(plan))


def _print_points(points: list[RestorePoint], as_json: bool) -> None:
    if not points:
        warn("This machine has no snapshot for that. The agent's role needs `snapshots = true`.")
    for point in points:
        if as_json:
            print_json(msgspec.to_builtins(point))
        else:
            gone = "" if point.available else "  (given up for room)"
            time = format_time(point.time)
            say(f"{time}  {point.call_id}  {point.session_id}  {point.tool_name}{gone}")


def _print_plan(plan: Plan, tell: Callable[[str], None]) -> None:
    for path, why in list(plan.unsaved.items())[:MAX_PRINTED_PATHS]:
        warn(f"No snapshot holds {path} as it is now, because {why}.")
    if not plan.changes:
        tell(f"There is nothing to put back in {plan.workspace}.")
        return
    tell(f"To put {plan.workspace} back as it was at {format_time(plan.before.time)}:")
    for change in plan.changes[:MAX_PRINTED_PATHS]:
        tell(f"  {_VERBS[change.kind]:<11}  {change.path}")
    if (more := len(plan.changes) - MAX_PRINTED_PATHS) > 0:
        tell(f"  and {more:,} more, which --json lists")
    ids = f"{plan.current_snapshot[:12]} {plan.before.snapshot[:12]}"
    tell(f"To see the lines: git --git-dir {shlex.quote(plan.git_dir)} diff {ids}")
