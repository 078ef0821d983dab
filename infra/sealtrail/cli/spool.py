from pathlib import Path

import click
from msgspec.structs import replace

from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import progress, say, warn
from sealtrail.errors import ConfigError
from sealtrail.settings.topics import Topics
from sealtrail.writer.connection import signing_key_of
from sealtrail.writer.kafka_sink import KafkaSink
from sealtrail.writer.spool.files import files_in, folders_in, spool_root
from sealtrail.writer.spool.sender import BatchSender, OrphanedSpools

AGENT_ID = "sealtrail-spool"


@click.group("spool")
@config_option
def command() -> None:
    """The events that agents in spool mode keep on this machine."""


@command.command("send")
@config_option
@click.option(
    "--dir",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The spool. Default: the setting recorder.spool_dir.",
)
def send(folder: Path | None) -> None:
    """Send what stopped agents left. Exits 1 if some of it was damaged or could not be read."""
    settings = current_settings()
    topic = Topics(settings.kafka.topic_prefix).events
    if folder:
        spool_dir = folder.parent if folder.name == topic else folder  # as the recorder's warning has it
        settings = replace(settings, recorder=replace(settings.recorder, spool_dir=spool_dir))
        if not (spool_dir / topic).is_dir():
            raise ConfigError(
                f"{folder} holds no spool for {topic}.", fix="Check --dir and kafka.topic_prefix."
            )
    root = spool_root(settings)
    key = signing_key_of(settings)
    unreadable: list[str] = []
    courier = BatchSender(KafkaSink(settings.kafka, topic), AGENT_ID, key)
    leftovers = OrphanedSpools(root, courier, unreadable.append)
    try:
        with progress("Sending") as advance:
            shown = 0
            while leftovers.step():
                advance(courier.sent - shown)
                shown = courier.sent
    finally:
        leftovers.close()
        courier.sink.close()
        say(f"Sent {courier.sent:,} events from {root}. Damaged records: {courier.damaged:,}.")
    for problem in unreadable:
        warn(problem)
    if not unreadable and (held := sum(bool(files_in(folder)) for folder in folders_in(root))):
        warn(f"Folders left to the running agents that hold them: {held}.")
    if unreadable or courier.damaged:
        raise click.exceptions.Exit(1)
