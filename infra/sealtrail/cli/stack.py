import shlex
import signal
import sys
from pathlib import Path

import click
import msgspec

from sealtrail.cli.options import by_option, config_option, current_actor, json_option
from sealtrail.cli.output import print_json, say, warn
from sealtrail.service.deployment import Deployment
from sealtrail.service.stack import LocalStack, stack_status, start_stack
from sealtrail.settings.sections import CONTENT_MODES, Settings

dir_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".sealtrail",
    show_default=True,
    help="The folder with the stack's data, keys and settings.",
)


@click.group("stack")
@config_option
def command() -> None:
    """Run a real Kafka broker and S3 server on this machine, for trials and tests."""


@command.command()
@dir_option
@click.option(
    "--content",
    type=click.Choice(CONTENT_MODES, case_sensitive=False),
    help="Whether events' free text is locked with the chain, or can be excised. It also switches a stack "
    "that has run to erasable. Default: as before, and locked for a new stack.",
)
@by_option
def up(folder: Path, content: str | None, by: str | None) -> None:
    """Start both servers, create the topics and bucket, and write DIR/sealtrail.toml."""
    # SIGTERM then acts like Ctrl-C, on which `up` stops the servers that it has started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stack = LocalStack(folder)
    start_stack(stack, current_actor(by, Deployment(Settings(), warn)), content)
    settings = stack.settings
    warn(f"Kafka is at {settings.kafka.bootstrap_servers} and S3 at {settings.archive.endpoint_url}.")
    if sys.stdout.isatty():  # and not within eval
        warn("To use them:")
    say(f"export SEALTRAIL_CONFIG={shlex.quote(str(stack.config))}")


@command.command()
@dir_option
def down(folder: Path) -> None:
    """Stop both servers. The data stays for the next `up`."""
    stack = LocalStack(folder)
    if not stack.exists:
        warn(f"There is no stack in {stack.folder}, so nothing was stopped. Check --dir if one is running.")
        return
    stack.down()
    warn(f"The stack is stopped. Its data stays in {stack.folder}.")


@command.command()
@dir_option
@json_option
def status(folder: Path, as_json: bool) -> None:
    """Show where the servers are and whether they run. Only --json shows the secret key."""
    found = stack_status(LocalStack(folder))
    facts = msgspec.to_builtins(found)
    if as_json:
        print_json(facts)
        return
    states = {name: f"running (pid {pid})" if pid else "stopped" for name, pid in found.pids.items()}
    for name, value in (states | facts).items():
        if name not in ("secret_key", "running", "pids") and value is not None:
            say(f"{name:<18} {value}")
