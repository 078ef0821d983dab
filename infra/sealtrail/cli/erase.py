from contextlib import ExitStack, closing
from pathlib import Path

import click

from sealtrail.approvals.erasure import requests_about
from sealtrail.approvals.place import database_exists, database_location
from sealtrail.approvals.store import Requests
from sealtrail.auditor.holds.erasure import refuse_if_held
from sealtrail.auditor.holds.register import active_holds
from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import config_option, current_settings, policy_option, yes_option
from sealtrail.cli.output import say, warn
from sealtrail.cli.people import Person, events_holding, identifiers_argument, identifiers_option, look_up
from sealtrail.cli.reading import key_option, open_archive
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.privacy.keyring import open_key, open_subject_keys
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
@policy_option
@yes_option
def command(
    typed: tuple[str, ...],
    file: Path | None,
    by: str,
    reason: str,
    key_files: tuple[Path, ...],
    policy_file: Path | None,
    yes: bool,
) -> None:
    """Destroy the keys of one person's identifiers: give every address and number that they have.

    Their pseudonyms stay in the archive, which still verifies, but can never be linked to them again.
    Their values in the approvals database go too. A SQLite file is looked for beside the policy.
    """
    settings = current_settings(policy_file)
    if policy_file and not database_exists(settings):
        raise ConfigError(
            f"There is no approvals database at {database_location(settings)}, so nothing was erased. Check "
            "--policy and approvals.database, or leave --policy out."
        )
    with ExitStack() as stack:
        requests = stack.enter_context(closing(Requests(settings))) if database_exists(settings) else None
        store = None
        if settings.privacy.key_file or not requests:  # with no key, only approvals hold personal data
            store = stack.enter_context(
                closing(open_subject_keys(settings.privacy, open_key(settings.privacy)))
            )
        person = look_up(store, typed, file)
        frozen = _frozen(requests, person)
        if not person.pseudonyms and not frozen:
            raise SealtrailError(
                "No key or approval request names this person. Unless they are erased already, check the "
                "spelling and the [privacy] and [approvals] settings."
            )
        if any(normal_text(value) in normal_text(f"{by} {reason}") for value in person.typed):
            raise click.UsageError(
                "--reason and --by are sealed, so they may not name the person. Cite a ticket."
            )
        counts = {"keys": len(person.pseudonyms), "sealed_events": _count_events(person, key_files)}
        say(f"Keys to destroy: {counts['keys']}. Sealed events with them: {counts['sealed_events']}.")
        if frozen:
            counts["approval_requests"] = len(frozen)
            say(f"Approval requests whose frozen values go too: {len(frozen)}.")
        _refuse_if_held(person, key_files, settings.kafka)
        if not yes:
            click.confirm("This cannot be undone. Erase?", abort=True, err=True)
            _refuse_if_held(person, key_files, settings.kafka)  # the question may have waited for hours
            frozen = _frozen(requests, person)
        record_action(settings, "erased", by, reason, counts)
        uncleared = []
        if requests and frozen and not requests.erase(frozen):  # first: the keys help to find them
            uncleared.append("sealtrail_approvals")
        if store and not store.destroy(person.pseudonyms):
            uncleared.append("sealtrail_subject_keys")
        if uncleared:
            raise SealtrailError(
                "The rows are deleted, but the database's files may still hold them. Once its open "
                f"transactions have ended, run as its owner `VACUUM FULL {', '.join(uncleared)}` "
                "(PostgreSQL) or `PRAGMA wal_checkpoint(TRUNCATE)` (SQLite)."
            )
    say("Erased.")
    if person.pseudonyms:
        say("Running agents forget the keys within a minute; backups of the key store still hold them.")
    if frozen:
        say("Backups of the approvals database still hold the frozen values.")


def _frozen(requests: Requests | None, person: Person) -> list[str]:
    return requests_about(requests, person.typed, person.pseudonyms.values()) if requests else []


def _count_events(person: Person, key_files: tuple[Path, ...]) -> int:
    if not person.pseudonyms:
        return 0
    archive = open_archive(None, key_files)
    count = sum(1 for _ in events_holding(archive, person.pseudonyms.values()))
    if archive.report.verdict == "tampered":
        warn("Part of the archive did not verify, and was not counted. Run `sealtrail verify`.")
    return count


def _refuse_if_held(person: Person, key_files: tuple[Path, ...], kafka: KafkaSettings) -> None:
    if not person.pseudonyms:
        return
    archive = open_archive(None, key_files)
    if holds := active_holds(archive.store):
        with closing(KafkaSource(kafka)) as source:
            partitions = source.partitions(Topics(kafka.topic_prefix).events)
            pseudonyms = person.pseudonyms.values()
            refuse_if_held(holds, pseudonyms, archive, source, partitions, kafka.timeout_seconds)
