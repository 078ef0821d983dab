import json
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from sealtrail.cli.options import config_option, current_settings, settings_file
from sealtrail.cli.output import print_json, warn
from sealtrail.errors import ConfigError
from sealtrail.service.hook import HookRun, claude_settings


@click.group("hook")
@config_option
def command() -> None:
    """Record a coding agent's tool calls from its hooks."""


@command.command("claude-code")
@config_option
@click.option("--agent", "agent_id", default="claude-code", show_default=True, help="The agent's id.")
@click.option("--print-settings", is_flag=True, help="Print what to paste into .claude/settings.json.")
@click.pass_context
def claude_code(ctx: click.Context, agent_id: str, print_settings: bool) -> None:
    """Record the hook whose JSON is on stdin. Exits 2, which stops the tool, if it could not."""
    if print_settings:
        click.echo(json.dumps(claude_settings(current_settings(), settings_file(), agent_id), indent=2))
        return
    if sys.stdin and sys.stdin.isatty():
        raise ConfigError("Claude Code runs this command. To set that up, add --print-settings.")
    run = HookRun(agent_id, ctx.meta.get("config"))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: _exit(run, "The hook was stopped."))
    try:
        run.record(lambda: sys.stdin.buffer, print_json)
    finally:
        _exit(run, run.problem)


def _exit(run: HookRun, problem: str | None) -> NoReturn:
    """End the process at once. An ordinary exit would wait for whatever hangs."""
    with suppress(Exception):
        for message in run.messages(problem):
            warn(message)
        sys.stdout.flush()
    os._exit(run.exit_code(problem))
