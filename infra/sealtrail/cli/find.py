import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import click

from sealtrail.base.files import read_text
from sealtrail.base.times import Span
from sealtrail.chain.manifest import Content
from sealtrail.cli.options import FILE, config_option, current_settings, since_option, until_option
from sealtrail.cli.output import print_json, progress, warn
from sealtrail.cli.people import archive_option, identifiers_argument, identifiers_option, read_identifiers
from sealtrail.cli.reading import EXIT_CODES, exit_if_tampered, key_option, open_archive, span_of
from sealtrail.people.person import Wanted, look_up_person
from sealtrail.people.search import Search
from sealtrail.people.secret import look_up_secret
from sealtrail.reader.archive import Archive

MAX_SECRET_CHARS = 64 * 1024

_RECORDS: dict[Content, str] = {"events": "Events", "control": "Control events", "alerts": "Alerts"}
topic_option = click.option(
    "--topic",
    "content",
    type=click.Choice(list(_RECORDS)),
    default="events",
    show_default=True,
    help="Whose records to print. The others are searched too, and counted.",
)


@click.group("find")
@config_option
def command() -> None:
    """Print the sealed events that hold a person or a secret, redacted or in clear, as `cat` does."""


@command.command("person")
@config_option
@identifiers_argument
@identifiers_option
@archive_option
@key_option
@since_option
@until_option
@topic_option
def person(
    typed: tuple[str, ...],
    file: Path | None,
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    content: Content,
) -> None:
    """The events that hold any of these addresses, numbers, names or ids."""
    span = span_of(since_ns, until_ns)
    wanted = look_up_person(current_settings().privacy, read_identifiers(typed, file))
    for hint in wanted.hints():
        warn(hint)
    warn(f"Pseudonyms: {', '.join(wanted.marks.codes) or 'none'}")
    _print_matches(open_archive(location, key_files), wanted, span, content)


@command.command("secret", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@config_option
@click.option("--file", type=FILE, help="Read the secret from this file.")
@archive_option
@key_option
@since_option
@until_option
@topic_option
def secret(
    file: Path | None,
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    content: Content,
) -> None:
    """The events in which a secret was used. It is read from --file, standard input or a prompt."""
    if click.get_current_context().args:  # click's own error would print it
        raise click.UsageError(
            "That is no option, and a secret is never an argument: other users and the shell's history see "
            "those. Pipe it in, or use --file."
        )
    span = span_of(since_ns, until_ns)
    wanted = look_up_secret(current_settings().privacy, _read_secret(file))
    warn(f"Fingerprints: {', '.join(wanted.marks.codes) or 'none'}")
    _print_matches(open_archive(location, key_files), wanted, span, content)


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


def _print_matches(archive: Archive, wanted: Wanted, span: Span, content: Content) -> None:
    found, forms = Counter[Content](), Counter[tuple[Content, str]]()
    with closing(Search(wanted)) as search, progress("Searching segments") as advance:
        for match in search.sealed(archive, span, advance):
            if match.resent:
                continue
            found[match.content] += 1
            forms.update((match.content, form) for form in match.forms)
            if match.row is None:
                warn(f"undecodable: {match.place}: it matches, but cannot be printed")
            elif match.content == content:
                print_json(match.row)
    for each, records in _RECORDS.items():
        line = f"{records} found: {found[each]:,}."
        if count := forms[each, "clear"]:
            line += f" In clear text: {count:,}."
        if count := forms[each, "name_parts"]:
            line += f" By the pseudonyms of a name's words, which namesakes share: {count:,}."
        warn(line + (f" --topic {each} prints them." if found[each] and each != content else ""))
    gaps = list(wanted.not_searched)
    if not archive.heads:
        gaps.append(
            f"the archive, as {archive.store.location} has no manifest. Check its bucket and prefix, or run "
            "`sealtrail seal` first"
        )
    for gap in (*gaps, *search.not_searched, "what is only in Kafka, and not sealed yet"):
        warn(f"Not searched: {gap}.")
    exit_if_tampered(archive.report)
    if gaps:
        raise SystemExit(EXIT_CODES["incomplete"])
