import sys
from contextlib import closing
from pathlib import Path

import click

from sealtrail.chain.note import Note
from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import warn
from sealtrail.cli.reading import EXIT_CODES, key_option, location_argument, open_archive, trusted_keys
from sealtrail.sealer.published import PublishedCheckpoints


@click.command("checkpoint")
@config_option
@location_argument
@key_option
@click.option("--live", is_flag=True, help="Read Kafka's, which also cover the hour not yet sealed.")
def command(location: str | None, key_files: tuple[Path, ...], live: bool) -> None:
    """Print each partition's newest signed checkpoint.

    Keep the output where the archive's operator cannot change it, and give it to `verify --pin`.
    """
    if live and location:
        raise click.UsageError("--live reads Kafka, so it takes no LOCATION.")
    notes = _published(key_files) if live else _sealed(location, key_files)
    if not notes:
        warn("There is no checkpoint under this key. Run `sealtrail seal` first, or check the key.")
        raise SystemExit(EXIT_CODES["incomplete"])
    sys.stdout.buffer.write("\n".join(note.format() for note in notes).encode())  # UTF-8 in any locale


def _sealed(location: str | None, key_files: tuple[Path, ...]) -> list[Note]:
    heads = open_archive(location, key_files).heads
    for partition in (partition for partition, head in heads.items() if head is None):
        warn(f"{partition} has no valid manifest, so it is not pinned. Run `sealtrail verify`.")
    return [head.note for head in heads.values() if head]


def _published(key_files: tuple[Path, ...]) -> list[Note]:
    from sealtrail.sealer.kafka import KafkaSource

    settings, published = current_settings(), PublishedCheckpoints()
    keyring = trusted_keys(key_files, settings)
    with closing(KafkaSource(settings.kafka)) as source:
        published.take(source.new_checkpoints(), keyring)
    logs = sorted(published.newest, key=lambda log: (log.topic, log.partition, log.generation))
    return list({(log.topic, log.partition): published.newest[log].note for log in logs}.values())
