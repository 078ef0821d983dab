from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import click

from sealtrail.archive.s3 import S3Store
from sealtrail.cli.doctor import name_settings, show
from sealtrail.cli.operator import by_option, record_action
from sealtrail.cli.options import config_option, current_settings, yes_option
from sealtrail.cli.output import say, warn
from sealtrail.doctor.bucket import lock_problems, read_lock
from sealtrail.doctor.doctor import check_topics
from sealtrail.doctor.result import Result, failed
from sealtrail.doctor.topics import SAFE_REPLICAS
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.kafka.lag import LagReader
from sealtrail.provision.bucket import create_bucket
from sealtrail.provision.topics import create_topics, plan_topics
from sealtrail.settings.sections import Settings

DEFAULT_PARTITIONS = 12
MAX_PARTITIONS = 10_000


@click.command("init")
@config_option
@click.option(
    "--retain-days",
    type=click.IntRange(1, 36_500),
    metavar="DAYS",
    help="How long each sealed object stays locked. Needed unless archive.retain_days is set.",
)
@click.option(
    "--partitions",
    type=click.IntRange(1, MAX_PARTITIONS),
    metavar="N",
    help=f"Of the events topic: the most sealers that can share it. Default: {DEFAULT_PARTITIONS}.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 100),
    metavar="N",
    help="Default: 3, or as many as there are brokers.",
)
@yes_option
@by_option
def command(
    retain_days: int | None, partitions: int | None, replicas: int | None, yes: bool, by: str
) -> None:
    """Create the topics and the Object Lock bucket that the settings name.

    It shows what cannot be undone, and asks. It never changes what exists, and exits 1 if that is wrong.
    """
    settings = current_settings()
    name_settings()
    retain_days = _retention(retain_days, settings)
    survey, store = LagReader(settings.kafka), S3Store(settings.archive)
    plans = plan_topics(survey.topics, partitions or DEFAULT_PARTITIONS)
    with survey.doing("looking for the topics"):
        brokers, configs = survey.broker_count(), survey.configs([plan.name for plan in plans])
        found = [*check_topics(settings, survey, configs)]
        if survey.topics.events in configs:
            found += _shape_problems(survey, partitions, replicas)
    lock = read_lock(store)
    if lock.configuration is None:
        raise ConfigError(
            f"The store would not show the bucket {store.bucket}.",
            fix="Use an administrator's credentials, check this host's clock, or name another bucket if "
            "this one is somebody else's.",
        )
    if lock.bucket_exists:
        found += lock_problems(store, lock)
    for result in (result for result in found if result.status != "ok"):
        show(result)
    if any(result.status == "failed" for result in found):
        raise SealtrailError(
            "What exists has wrong settings, so nothing was created.", fix="Mend it, and try again."
        )

    missing = [plan for plan in plans if plan.name not in configs]
    if missing or not lock.bucket_exists:
        replicas = replicas or min(brokers, SAFE_REPLICAS)
        if missing and replicas > brokers:
            raise click.UsageError(f"--replicas is {replicas}, but the brokers that are up number {brokers}.")
        say("To create:")
        if not lock.bucket_exists:
            say(f"  bucket {store.bucket} at {store.client.meta.endpoint_url}, with Object Lock")
        for plan in missing:
            say(f"  topic {plan.name} (partitions: {plan.partitions}, replicas: {replicas})")
        _show_what_lasts(retain_days, store.bucket)
        if not yes and not _agreed():
            raise click.ClickException("Nothing was created. To go ahead without being asked, pass --yes.")
        if not lock.bucket_exists:
            create_bucket(settings.archive)
        if missing:
            create_topics(settings.kafka, partitions=partitions or DEFAULT_PARTITIONS, replicas=replicas)
        _record(settings, by, {"topics": [plan.name for plan in missing], "retain_days": retain_days})
        say("Created.")
    else:
        say("The topics and the bucket exist. Nothing was changed.")
    if settings.archive.retain_days is None:
        say(f"Add `retain_days = {retain_days}` under [archive]: sealers take the retention from there.")
    if settings.sealer.signing_key_file is None:
        say("Make the sealers' key with `sealtrail keygen`.")
    say("Check the deployment with `sealtrail doctor`.")


def _retention(asked: int | None, settings: Settings) -> int:
    in_settings = settings.archive.retain_days
    if asked and in_settings and asked != in_settings:
        raise click.UsageError(
            f"--retain-days is {asked}, but sealers will use archive.retain_days, which is {in_settings}. "
            "Make them agree."
        )
    if (days := asked or in_settings) is None:
        raise click.UsageError(
            "Say how long sealed objects stay locked, with --retain-days or archive.retain_days. A lock "
            "cannot be shortened, so there is no default. Three years is 1096; for a trial, use 1."
        )
    return days


def _shape_problems(survey: LagReader, partitions: int | None, replicas: int | None) -> Iterator[Result]:
    topic = survey.topics.events
    copies = [count for count, _ in survey.replicas(topic)]
    for name, asked, found, tool in (
        ("partitions", partitions, len(copies), "add some with kafka-topics.sh --alter: none can be removed"),
        ("replicas", replicas, min(copies), "change them with kafka-reassign-partitions.sh"),
    ):
        if asked not in (None, found):
            yield failed(
                "topics", f"{topic} has {found} {name}, not {asked}.", f"Leave out --{name}, or {tool}."
            )


def _show_what_lasts(retain_days: int, bucket: str) -> None:
    until = datetime.now(UTC) + timedelta(days=retain_days)
    say("What cannot be undone:")
    say(f"  Object Lock and versioning can never be turned off in {bucket}.")
    days = "1 day" if retain_days == 1 else f"{retain_days:,} days"
    say(f"  Each sealed object is locked for {days}: one sealed now, until {until:%Y-%m-%d}.")
    say("  Until then nobody can delete it or the bucket, not even the account's owner, and you pay for it.")
    say("  Partitions can be added, but never removed.")


def _agreed() -> bool:
    try:
        return click.confirm("Create them?", err=True)
    except click.Abort:  # there is nobody to ask
        warn("")
        return False


def _record(settings: Settings, by: str, details: dict[str, object]) -> None:
    """It comes last, as the control topic may be new. A login that only creates topics cannot write to it."""
    try:
        record_action(settings, "provisioned", by, "", details)
    except SealtrailError as error:
        warn(f"This was not recorded on the control topic. {error}")
