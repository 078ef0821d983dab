from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import click

from sealtrail.base.text import counted
from sealtrail.cli.doctor import name_settings, show
from sealtrail.cli.options import by_option, config_option, current_actor, current_deployment, yes_option
from sealtrail.cli.output import say, warn
from sealtrail.service import provision
from sealtrail.service.provision import DEFAULT_PARTITIONS, Plan
from sealtrail.settings.sections import MAX_RETAIN_DAYS

MAX_PARTITIONS = 10_000
MAX_REPLICAS = 100


@click.command("init")
@config_option
@click.option(
    "--retain-days",
    type=click.IntRange(1, MAX_RETAIN_DAYS),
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
    type=click.IntRange(1, MAX_REPLICAS),
    metavar="N",
    help="Default: 3, or as many as there are brokers.",
)
@yes_option
@by_option
def command(
    retain_days: int | None, partitions: int | None, replicas: int | None, yes: bool, by: str | None
) -> None:
    """Create the topics and the Object Lock bucket that the settings name.

    It shows what cannot be undone, and asks. It never changes what exists, and exits 1 if that is wrong.
    With privacy.content = "erasable", it also creates the content bucket and switches the deployment over.
    """
    deployment = current_deployment()
    name_settings()
    plan = provision.plan(deployment, retain_days, partitions, replicas)
    for result in plan.problems:
        show(result)
    plan.check()
    if plan.changes_anything:
        _show_plan(plan)
        if not yes and not _agreed():
            raise click.ClickException("Nothing was created. To go ahead without being asked, pass --yes.")
        provision.apply(deployment, current_actor(by), plan)
        say("Created. Content is erasable from now on." if plan.switches else "Created.")
    else:
        say("The topics and the bucket exist. Nothing was changed.")
    if deployment.settings.archive.retain_days is None:
        say(f"Add `retain_days = {plan.retain_days}` under [archive]: sealers take the retention from there.")
    if not (deployment.settings.sealer.signing_key_file or deployment.settings.sealer.signing_key_uri):
        say("Make the sealers' key with `sealtrail keygen`.")
    say("Check the deployment with `sealtrail doctor`.")


def _show_plan(plan: Plan) -> None:
    say("To create:")
    if plan.creates_bucket:
        say(f"  bucket {plan.bucket} at {plan.endpoint_url}, with Object Lock")
    if plan.creates_content_bucket:
        say(f"  bucket {plan.content_bucket} at {plan.endpoint_url}, with Object Lock, for erasable content")
    if plan.table_bucket:
        say(
            f"  bucket {plan.table_bucket} at {plan.endpoint_url}, without Object Lock, for the Parquet table"
        )
    for topic in plan.topics:
        say(f"  topic {topic.name} (partitions: {topic.partitions}, replicas: {plan.replicas})")
    if consequences := list(_consequences(plan)):
        say("What cannot be undone:")
        for line in consequences:
            say(f"  {line}")


def _consequences(plan: Plan) -> Iterator[str]:
    if plan.creates_bucket:
        yield f"Object Lock and versioning can never be turned off in {plan.bucket}."
    if plan.creates_bucket or plan.topics:  # Terraform may have made the bucket
        until = datetime.now(UTC) + timedelta(days=plan.retain_days)
        days = counted(plan.retain_days, "day")
        yield f"Each sealed object is locked for {days}: one sealed now, until {until:%Y-%m-%d}."
        yield (
            "Until then nobody can delete it or the bucket, not even the account's owner, and you pay for it."
        )
    if plan.topics:
        yield "Partitions can be added, but never removed."
    if plan.creates_content_bucket:
        yield f"Object Lock and versioning can never be turned off in {plan.content_bucket}."
    if plan.switches:
        yield f"New free text stays in {plan.content_bucket} for {counted(plan.content_days, 'day')}."
        yield "An excision can remove it sooner. What is sealed already stays locked."
        yield "There is no way back. First upgrade every sealer and detector, and grant each role its rights."


def _agreed() -> bool:
    try:
        return click.confirm("Create them?", err=True)
    except click.Abort:  # there is nobody to ask
        warn("")
        return False
