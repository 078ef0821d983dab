from contextlib import closing
from pathlib import Path

import click

from sealtrail.auditor.holds import active_holds
from sealtrail.auditor.holds.erasure import refuse_if_held
from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import say, warn
from sealtrail.cli.people import Person, events_holding, identifiers_argument, identifiers_option, look_up
from sealtrail.cli.reading import key_option, open_archive
from sealtrail.errors import SealtrailError
from sealtrail.privacy.opening import open_key, open_subject_keys
from sealtrail.privacy.personal import normal_text
from sealtrail.sealer.kafka import KafkaSource
from sealtrail.settings.kafka import Topics
from sealtrail.settings.sections import KafkaSettings


@click.command("erase")
@config_option
@identifiers_argument
@identifiers_option
@by_option
@reason_option
@key_option
@click.option("--yes", is_flag=True, help="Do not ask first.")
def command(
    typed: tuple[str, ...], file: Path | None, by: str, reason: str, key_files: tuple[Path, ...], yes: bool
) -> None:
    """Destroy the keys of one person's identifiers: give every address and number that they have.

    Their pseudonyms stay in the archive, which still verifies, but can never be linked to them again.
    """
    settings = current_settings()
    with closing(open_subject_keys(settings.privacy, open_key(settings.privacy))) as store:
        person = look_up(store, typed, file)
        if not person.pseudonyms:
            raise SealtrailError("There is no key to destroy. Check the spelling and the [privacy] settings.")
        if any(normal_text(value) in normal_text(f"{by} {reason}") for value in person.typed):
            raise click.UsageError(
                "--reason and --by are sealed, so they may not name the person. Cite a ticket."
            )
        archive = open_archive(None, key_files)
        events = events_holding(archive, person.pseudonyms.values())
        counts = {"keys": len(person.pseudonyms), "sealed_events": sum(1 for _ in events)}
        say(f"Keys to destroy: {counts['keys']}. Sealed events with them: {counts['sealed_events']}.")
        if archive.report.verdict == "tampered":
            warn("Part of the archive did not verify, and was not counted. Run `sealtrail verify`.")
        _refuse_if_held(person, key_files, settings.kafka)
        if not yes:
            click.confirm("This cannot be undone. Erase?", abort=True, err=True)
            _refuse_if_held(person, key_files, settings.kafka)  # the question may have waited for hours
        record_action(settings, "erase", by, reason, counts)
        if not store.destroy(person.pseudonyms):
            raise SealtrailError(
                "The keys are deleted, but the database's files may still hold them. Once its open "
                "transactions have ended, run as its owner `VACUUM FULL sealtrail_subject_keys` (PostgreSQL) "
                "or `PRAGMA wal_checkpoint(TRUNCATE)` (SQLite)."
            )
    say("Erased. Running agents forget the keys within a minute; backups of the key store still hold them.")


def _refuse_if_held(person: Person, key_files: tuple[Path, ...], kafka: KafkaSettings) -> None:
    archive = open_archive(None, key_files)
    if holds := active_holds(archive.store):
        with closing(KafkaSource(kafka)) as source:
            partitions = source.partitions(Topics(kafka.topic_prefix).events)
            pseudonyms = person.pseudonyms.values()
            refuse_if_held(holds, pseudonyms, archive, source, partitions, kafka.timeout_seconds)
