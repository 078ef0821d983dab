from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from sealtrail.base.times import format_time
from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import (
    FILE,
    config_option,
    current_settings,
    since_option,
    until_option,
    workers_option,
)
from sealtrail.cli.output import progress, say, warn
from sealtrail.cli.reading import (
    EXIT_CODES,
    accept_option,
    describe,
    key_option,
    location_argument,
    open_archive,
    pin_option,
    read_accepted,
    read_pins,
    retain_days_option,
    span_of,
)
from sealtrail.errors import ConfigError
from sealtrail.reports.reviews import ACTION, pin_of, review_of
from sealtrail.settings.sections import required
from sealtrail.verify.archive import verify


@click.command("review")
@config_option
@location_argument
@since_option
@until_option
@by_option
@reason_option
@key_option
@pin_option
@retain_days_option
@accept_option
@workers_option
@click.option(
    "--save-pin", "new_pin_file", type=FILE, help="Write the checkpoint that was seen to this file."
)
def command(
    location: str | None,
    since_ns: int | None,
    until_ns: int | None,
    by: str,
    reason: str,
    key_files: tuple[Path, ...],
    pin_files: tuple[Path, ...],
    retain_days: int | None,
    accept_file: Path | None,
    workers: int | None,
    new_pin_file: Path | None,
) -> None:
    """Verify a period, and record that you examined it, with the verdict and checkpoint that you saw.

    It writes to the control topic, so it needs Kafka. It records any verdict, and exits as `verify` does.
    """
    span, settings = span_of(since_ns, until_ns), current_settings()
    if span.since is None or span.until is None or span.since == span.until:
        raise click.UsageError("Name the period with --since and --until. For one day, --until is the next.")
    if span.until > (now := datetime.now(UTC)):
        raise click.UsageError(
            f"--until is still to come. Review a period that has ended: it is now {format_time(now)}."
        )
    if not by.strip() or not reason.strip():
        raise click.UsageError("--by and --reason cannot be blank. Say who examined it, and what they found.")
    required(settings.kafka.bootstrap_servers, "kafka.bootstrap_servers")  # before a long verification
    archive = open_archive(
        location, key_files, retain_days=retain_days, accepted_ids=read_accepted(accept_file)
    )
    with progress("Verifying") as advance:
        report = verify(archive, span, read_pins(pin_files), advance, workers=workers)
    for finding in (*report.problems, *report.notes):
        warn(describe(finding))
    for gap in report.unchecked:
        warn(f"Not checked: {gap}")
    review = review_of(archive, span.since, span.until)
    record_action(settings, ACTION, by.strip(), reason, msgspec.to_builtins(review))
    say(
        f"{review.verdict}: recorded that {by} reviewed {format_time(review.since)} "
        f"to {format_time(review.until)}."
    )
    if review.sealed_until and review.sealed_until < review.until:
        say(f"Not all of that period is sealed: only until {format_time(review.sealed_until)}.")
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
