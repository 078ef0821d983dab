"""What the commands that read an archive share."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import click

from sealtrail.archive.location import open_store
from sealtrail.base.files import read_text
from sealtrail.base.times import Span, from_ns
from sealtrail.chain.keys import Keyring
from sealtrail.chain.note import Note
from sealtrail.cli.options import FILE, current_settings
from sealtrail.cli.output import warn
from sealtrail.errors import ConfigError, FormatError
from sealtrail.reader.archive import Archive
from sealtrail.reader.findings import Finding, Report, parse_accepted
from sealtrail.settings.key_files import read_keyring
from sealtrail.settings.sections import Settings
from sealtrail.verify.pins import parse_pins

EXIT_CODES = {"intact": 0, "tampered": 1, "incomplete": 3}
T = TypeVar("T")

location_argument = click.argument("location", required=False)
key_option = click.option(
    "--key",
    "key_files",
    type=FILE,
    multiple=True,
    help="File of the sealers' public keys. Default: archive.public_key_file.",
)
pin_option = click.option(
    "--pin", "pin_files", type=FILE, multiple=True, help="Output of `checkpoint` or `export`, kept elsewhere."
)
retain_days_option = click.option(
    "--retain-days",
    type=click.IntRange(1, 36_500),
    metavar="DAYS",
    help="How long objects must be kept. Default: archive.retain_days.",
)
accept_option = click.option(
    "--accept", "accept_file", type=FILE, help="Ids of findings that are already explained."
)


def trusted_keys(key_files: Collection[Path], settings: Settings) -> Keyring:
    paths = key_files or [path for path in [settings.archive.public_key_file] if path]
    if not paths:
        raise ConfigError(
            "There is no public key to check with.",
            fix="Pass the sealer's .pub file with --key, or set archive.public_key_file. A key found in "
            "the archive itself would prove nothing.",
        )
    return [key for path in paths for key in read_keyring(path)]


def open_archive(
    location: str | None,
    key_files: Collection[Path],
    *,
    retain_days: int | None = None,
    accepted_ids: Collection[str] = (),
) -> Archive:
    settings = current_settings()
    return Archive(
        keyring=trusted_keys(key_files, settings),
        store=open_store(location, settings.archive),
        retain_days=retain_days or settings.archive.retain_days,
        accepted_ids=accepted_ids,
    )


def span_of(since_ns: int | None, until_ns: int | None) -> Span:
    if since_ns is not None and until_ns is not None and since_ns > until_ns:
        raise click.UsageError("--since is later than --until. Swap them.")
    return Span(*(None if time_ns is None else from_ns(time_ns) for time_ns in (since_ns, until_ns)))


def read_file(path: Path, what: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path, what))
    except FormatError as error:
        raise ConfigError(
            f"{path} is not a valid {what}: {error}.", fix="Check that it is the right file."
        ) from None


def read_pins(paths: Collection[Path]) -> list[Note]:
    return [pin for path in paths for pin in read_file(path, "pin file", parse_pins)]


def read_accepted(path: Path | None) -> set[str]:
    return read_file(path, "file of accepted findings", parse_accepted) if path else set()


def describe(finding: Finding) -> str:
    place = finding.object or finding.partition
    return f"{finding.kind}: {place}: {finding.message}" if place else f"{finding.kind}: {finding.message}"


def exit_if_tampered(report: Report) -> None:
    """End a command that read the archive: name what it left out, and fail if that was damage."""
    for problem in report.problems:
        warn(describe(problem))
    if report.verdict == "tampered":
        warn("The archive is tampered. What did not verify was left out. Run `sealtrail verify`.")
        raise SystemExit(EXIT_CODES["tampered"])
