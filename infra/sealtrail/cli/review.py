from pathlib import Path

import click

from sealtrail.base.times import format_time
from sealtrail.cli.anchor_options import anchor_options, current_trust
from sealtrail.cli.options import (
    FILE,
    by_option,
    config_option,
    current_actor,
    current_deployment,
    range_options,
    reason_option,
    workers_option,
)
from sealtrail.cli.output import say, warn
from sealtrail.cli.reading import (
    EXIT_CODES,
    accept_option,
    content_days_option,
    key_option,
    location_argument,
    personal_data_days_option,
    pin_option,
    retain_days_option,
    span_of,
)
from sealtrail.errors import ConfigError
from sealtrail.service.archive import open_archive
from sealtrail.service.officers import shown_name
from sealtrail.service.reports import check_review, pin_of, record_review


@click.command("review")
@config_option
@location_argument
@range_options
@by_option
@reason_option
@key_option
@pin_option
@anchor_options
@retain_days_option
@content_days_option
@personal_data_days_option
@accept_option
@workers_option
@click.option(
    "--save-pin", "new_pin_file", type=FILE, help="Write the checkpoint that was seen to this file."
)
def command(
    location: str | None,
    since_ns: int | None,
    until_ns: int | None,
    by: str | None,
    reason: str,
    key_files: tuple[Path, ...],
    pin_files: tuple[Path, ...],
    retain_days: int | None,
    content_retain_days: int | None,
    personal_data_days: int | None,
    accept_file: Path | None,
    workers: int | None,
    new_pin_file: Path | None,
) -> None:
    """Verify a period, and record that you examined it, with the verdict and checkpoint that you saw.

    It writes to the control topic, so it needs Kafka. It records any verdict, and exits as `verify` does.
    """
    span, deployment, actor = span_of(since_ns, until_ns), current_deployment(), current_actor(by)
    check_review(deployment, actor, reason, span)
    archive = open_archive(
        deployment,
        location,
        key_files,
        retain_days=retain_days,
        accept_file=accept_file,
        content_retain_days=content_retain_days,
        personal_data_days=personal_data_days,
    )
    review = record_review(
        deployment, actor, reason, archive, span, pin_files, workers, current_trust(deployment)
    )
    name = shown_name(deployment, actor)
    say(
        f"{review.verdict}: recorded that {name} reviewed {format_time(review.since)} "
        f"to {format_time(review.until)}."
    )
    if review.sealed_until and review.sealed_until < review.until:
        say(f"That period is proven complete only until {format_time(review.sealed_until)}.")
    say(f"The checkpoint's SHA-256 is {review.checkpoint_sha256}.")
    if new_pin_file and review.verdict != "intact":
        warn(f"{new_pin_file} was not written: only an intact archive's checkpoint may replace a pin.")
    elif new_pin_file:
        _save(new_pin_file, pin_of(archive))
    raise SystemExit(EXIT_CODES[review.verdict])


def _save(path: Path, pin: bytes) -> None:
    try:
        path.write_bytes(pin)
    except OSError as error:
        raise ConfigError(
            f"The review is recorded, but {path} was not written: {error.strerror}.", fix="Use `checkpoint`."
        ) from None
