from pathlib import Path

import click

from sealtrail.cli.options import config_option, current_deployment, policy_option
from sealtrail.cli.output import warn
from sealtrail.errors import RefusedError
from sealtrail.service.sandbox import run_command

EXIT_REFUSED = 126  # as from a shell, for a command that it may not run


@click.command("sandbox", context_settings={"allow_interspersed_args": False})
@config_option
@click.option("--agent", "agent_id", required=True, help="The agent whose role and workspace apply.")
@policy_option
@click.option("--session", "session_id", help="The session that the call belongs to.")
@click.option("--tool", default="shell", show_default=True, help="The tool's name in the record and policy.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    agent_id: str, policy_file: Path | None, session_id: str | None, tool: str, words: tuple[str, ...]
) -> None:
    """Record, guard and run one command, confined to the role's workspace.

    Give a program and its arguments, or one quoted line of shell. It passes on the output and the exit code.
    It exits 126 if the command is refused, and 124 if the command reaches a limit.
    """
    try:
        ending = run_command(current_deployment(policy_file), agent_id, session_id, tool, words)
    except RefusedError as refusal:
        warn(str(refusal))
        raise SystemExit(EXIT_REFUSED) from None
    for note in ending.notes:
        warn(note)
    raise SystemExit(ending.exit_code)
