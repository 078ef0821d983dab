"""Claude Code runs a tool unless its hook exits 2 in time, so a crash or a hang must end in 2 as well."""

import json
import logging
import os
import shlex
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import print_json, warn
from sealtrail.errors import ConfigError, FormatError, SealtrailError, UnavailableError
from sealtrail.integrations.claude_code.hook_input import BEFORE, TOOL_EVENTS, ToolHook, read_hook

if TYPE_CHECKING:
    from sealtrail.settings.sections import Settings

DEADLINE_SECONDS = 20
EXIT_BLOCK = 2
_CLAUDE_TIMEOUT_SECONDS = 60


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
        click.echo(json.dumps(_claude_settings(agent_id, ctx.meta.get("config")), indent=2))
    elif sys.stdin and sys.stdin.isatty():
        raise ConfigError("Claude Code runs this command. To set that up, add --print-settings.")
    else:
        _Run(agent_id, ctx.meta.get("config")).supervise()


class _Run:
    def __init__(self, agent_id: str, config: Path | None) -> None:
        self._agent_id = agent_id
        self._config = config
        self._hook: ToolHook | None = None
        self._blocks = True  # until the settings say otherwise
        self._remark: str | None = None
        self._problem: str | None = (
            f"It did not finish within {DEADLINE_SECONDS} s. Check Kafka and the disk."
        )

    def supervise(self) -> NoReturn:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._exit("The hook was stopped."))
        logging.getLogger("sealtrail.recorder").addFilter(self._keep_first_remark)
        try:
            worker = threading.Thread(target=self._try, daemon=True)
            worker.start()
            worker.join(DEADLINE_SECONDS)
        finally:
            self._exit(self._problem)

    def _keep_first_remark(self, record: logging.LogRecord) -> bool:
        """The recorder tells of one outage several times, and all of it would go to the model."""
        self._remark = self._remark or record.getMessage()
        return False

    def _try(self) -> None:
        try:
            self._record()
        except UnavailableError as error:
            self._problem, self._remark = str(error), None
        except SealtrailError as error:
            self._problem = str(error)
        except ImportError as error:
            self._problem = f"The hook needs {error.name}. Install sealtrail again."
        except BaseException as error:  # its text may hold the call's contents
            self._problem = (
                f"The hook failed with {type(error).__name__}. Report this to sealtrail's authors."
            )
        else:
            self._problem = None

    def _record(self) -> None:
        try:
            self._hook = read_hook(sys.stdin.buffer)
        except FormatError:
            self._load_settings()  # for the mode
            raise
        if self._hook is None:  # never exit 2, which would erase a prompt or keep Claude from stopping
            return
        settings = self._load_settings()

        from sealtrail.integrations.claude_code.recording import record_hook

        if answer := record_hook(self._hook, self._agent_id, settings):
            print_json(answer)

    def _load_settings(self) -> "Settings":
        from sealtrail.settings.load import load_settings

        settings = load_settings(self._config)
        self._blocks = _blocks(settings)
        return settings

    def _exit(self, problem: str | None) -> NoReturn:
        """At once: an ordinary exit would wait for whatever hangs."""
        with suppress(Exception):
            if problem and self._hook and self._hook.event != BEFORE:
                warn(f"sealtrail: the call is over, so do not repeat it. Its end was not recorded. {problem}")
            elif problem:
                warn(f"sealtrail: {problem}")
            if self._remark:
                warn(self._remark)
            sys.stdout.flush()
        os._exit(EXIT_BLOCK if problem and self._blocks else 0)


def _blocks(settings: "Settings") -> bool:
    return settings.recorder.mode != "observe" or settings.guard.enabled


def _claude_settings(agent_id: str, config: Path | None) -> dict[str, object]:
    from sealtrail.settings.load import settings_path
    from sealtrail.settings.sections import required

    settings = current_settings()
    required(settings.kafka.bootstrap_servers, "kafka.bootstrap_servers")
    # -P, because a hook starts in the agent's folder, whose files must not be imported.
    words = [sys.executable, "-P", "-m", "sealtrail.cli", "hook", "claude-code", "--agent", agent_id]
    if (path := settings_path(config)).exists():
        words += ["--config", str(path.absolute())]
    # The shell's part covers a Python that is gone or killed.
    line = shlex.join(words) + (f" || exit {EXIT_BLOCK}" if _blocks(settings) else "")
    hooks = [{"type": "command", "command": line, "timeout": _CLAUDE_TIMEOUT_SECONDS}]
    return {"hooks": {event: [{"matcher": "*", "hooks": hooks}] for event in TOOL_EVENTS}}
