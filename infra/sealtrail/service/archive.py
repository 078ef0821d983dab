"""Opens an archive, and reads the files that an auditor brings: keys, pins and accepted findings."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from sealtrail.archive.location import open_store
from sealtrail.base.files import read_text
from sealtrail.base.times import Span, from_ns
from sealtrail.chain.keys import Keyring
from sealtrail.chain.note import Note
from sealtrail.errors import ConfigError, FormatError, InvalidInputError
from sealtrail.reader.archive import Archive as Archive
from sealtrail.reader.findings import Finding as Finding
from sealtrail.reader.findings import Report as Report
from sealtrail.reader.findings import parse_accepted
from sealtrail.service.deployment import Deployment
from sealtrail.settings.key_files import read_keyring
from sealtrail.verify.pins import parse_pins

T = TypeVar("T")


def open_archive(
    deployment: Deployment,
    location: str | None = None,
    key_files: Collection[Path] = (),
    *,
    retain_days: int | None = None,
    accepted_ids: Collection[str] = (),
) -> Archive:
    """`location` is s3://BUCKET[/PREFIX] or a folder. What the caller leaves out comes from the settings."""
    settings = deployment.settings.archive
    return Archive(
        keyring=trusted_keys(deployment, key_files),
        store=open_store(location, settings),
        retain_days=retain_days or settings.retain_days,
        accepted_ids=accepted_ids,
    )


def trusted_keys(deployment: Deployment, key_files: Collection[Path] = ()) -> Keyring:
    """The sealers' public keys, from `key_files` or else from the file that the settings name."""
    paths = key_files or [path for path in [deployment.settings.archive.public_key_file] if path]
    if not paths:
        raise ConfigError(
            "There is no public key to check with.",
            fix="Pass the sealer's .pub file with --key, or set archive.public_key_file. A key found in "
            "the archive itself would prove nothing.",
        )
    return [key for path in paths for key in read_keyring(path)]


def span_between(since_ns: int | None, until_ns: int | None) -> Span:
    """Either end may be None, which leaves the range open on that side."""
    if since_ns is not None and until_ns is not None and since_ns > until_ns:
        raise InvalidInputError("The range starts later than it ends.", fix="Swap the two times.")
    return Span(*(None if time_ns is None else from_ns(time_ns) for time_ns in (since_ns, until_ns)))


def read_pins(paths: Collection[Path]) -> list[Note]:
    return [pin for path in paths for pin in read_file(path, "pin file", parse_pins)]


def read_accepted(path: Path | None) -> set[str]:
    """The ids of the findings that the auditor has already explained."""
    return read_file(path, "file of accepted findings", parse_accepted) if path else set()


def read_file(path: Path, what: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path, what))
    except FormatError as error:
        raise ConfigError(
            f"{path} is not a valid {what}: {error}.", fix="Check that it is the right file."
        ) from None
