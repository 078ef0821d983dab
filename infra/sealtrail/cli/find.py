import sys
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import click

from sealtrail.auditor.reader import Archive, Span
from sealtrail.cli.options import FILE, config_option, current_settings, since_option, until_option
from sealtrail.cli.output import print_json, warn
from sealtrail.cli.people import (
    archive_option,
    events_holding,
    identifiers_argument,
    identifiers_option,
    look_up,
)
from sealtrail.cli.reading import exit_if_tampered, key_option, open_archive, span_of
from sealtrail.privacy.keyring import open_key, open_subject_keys
from sealtrail.privacy.scanner import Scanner
from sealtrail.settings.files import read_text

MAX_SECRET_CHARS = 64 * 1024


@click.group("find")
@config_option
def command() -> None:
    """Print the sealed events that hold a person or a secret, as `cat` does. It needs the privacy key."""


@command.command("person")
@config_option
@identifiers_argument
@identifiers_option
@archive_option
@key_option
@since_option
@until_option
def person(
    typed: tuple[str, ...],
    file: Path | None,
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
) -> None:
    """The events that hold any of these addresses, numbers or personal values."""
    span, privacy = span_of(since_ns, until_ns), current_settings().privacy
    with closing(open_subject_keys(privacy, open_key(privacy))) as store:
        codes = look_up(store, typed, file).pseudonyms.values()
    if codes:
        warn(f"Pseudonyms: {', '.join(codes)}")
        _print_events(open_archive(location, key_files), codes, span)


@command.command("secret", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@config_option
@click.option("--file", type=FILE, help="Read the secret from this file.")
@archive_option
@key_option
@since_option
@until_option
def secret(
    file: Path | None,
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
) -> None:
    """The events in which a secret was used. It is read from --file, standard input or a prompt."""
    if click.get_current_context().args:  # click's own error would print it
        raise click.UsageError(
            "That is no option, and a secret is never an argument: other users and the shell's history see "
            "those. Pipe it in, or use --file."
        )
    span, key = span_of(since_ns, until_ns), open_key(current_settings().privacy)
    text = _read_secret(file)
    # It may have been pasted with its header or its variable's name, or out of a URL.
    inside = (found.value for found in Scanner().scan(text) if found.kind == "secret" and found.value)
    codes = list(dict.fromkeys(map(key.fingerprint, (text, unquote(text), *inside))))
    warn(f"Fingerprints: {', '.join(codes)}")
    _print_events(open_archive(location, key_files), codes, span)


def _read_secret(file: Path | None) -> str:
    if file:
        text = read_text(file, "secret")
    elif sys.stdin.isatty():
        text = click.prompt("Secret", hide_input=True, err=True)
    else:
        text = sys.stdin.buffer.read(4 * MAX_SECRET_CHARS + 1).decode("utf-8-sig", errors="replace")
    if not 0 < len(text.strip()) <= MAX_SECRET_CHARS:
        raise click.UsageError(f"Give one secret, of 1 to {MAX_SECRET_CHARS:,} characters.")
    return text.strip()


def _print_events(archive: Archive, codes: Collection[str], span: Span) -> None:
    count = 0
    for found in events_holding(archive, codes, span):
        print_json(found.row())
        count += 1
    warn(f"Events found: {count}. What is not sealed yet was not searched.")
    exit_if_tampered(archive.report)
