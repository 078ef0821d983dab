"""What `erase` and `find` share: a person's identifiers, their pseudonyms, and the events that hold them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from sealtrail.auditor.events.reading import SealedEvent, decode_records
from sealtrail.auditor.events.resent import Merger
from sealtrail.auditor.reader import ALL_TIME, Archive, Span
from sealtrail.cli.options import FILE
from sealtrail.cli.output import progress, warn
from sealtrail.people.person import Person as Selected
from sealtrail.people.person import look_up_person
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.personal import identifiers_typed
from sealtrail.privacy.subject_keys import SubjectKeys
from sealtrail.settings.files import read_text
from sealtrail.settings.sections import Settings

MAX_IDENTIFIERS = 1000
MAX_IDENTIFIER_CHARS = 1000

identifiers_argument = click.argument("typed", metavar="[IDENTIFIER]...", nargs=-1)
identifiers_option = click.option("--file", type=FILE, help="Read identifiers from this file, one a line.")
archive_option = click.option(
    "--archive", "location", metavar="LOCATION", help="s3://... or a folder. Default: the settings' bucket."
)


_Command = TypeVar("_Command", bound=Callable[..., Any])


def person_options(command: _Command) -> _Command:
    """Gives a command the arguments `person` and `person_file`, which `select_person` takes."""
    typed = click.option(
        "--person",
        metavar="IDENTIFIER",
        multiple=True,
        help="Only this person. Repeat it for each address, number, name or id that they have.",
    )
    file = click.option("--person-file", type=FILE, help="Read the person's identifiers, one a line.")
    return typed(file(command))


def select_person(settings: Settings, typed: Sequence[str], file: Path | None) -> Selected | None:
    """None if neither option was given. It warns of what cannot be searched."""
    if not typed and file is None:
        return None
    person = look_up_person(settings.privacy, read_identifiers(typed, file))
    for gap in person.not_searched:
        warn(f"Not searched: {gap}.")
    return person


def read_identifiers(typed: Sequence[str], file: Path | None) -> list[str]:
    lines = [*typed, *(read_text(file, "list of identifiers").splitlines() if file else ())]
    values = list(dict.fromkeys(line.strip() for line in lines if line.strip()))
    if not 0 < len(values) <= MAX_IDENTIFIERS:
        raise click.UsageError(
            f"Give 1 to {MAX_IDENTIFIERS} identifiers, such as an address and a phone number."
        )
    for number, value in enumerate(values, 1):
        readable = any(map(str.isalnum, value)) and value == value.encode(errors="replace").decode()
        if not readable or len(value) > MAX_IDENTIFIER_CHARS:
            raise click.UsageError(
                f"Identifier {number} must be text with a letter or digit, of at most "
                f"{MAX_IDENTIFIER_CHARS:,} characters."
            )
    return values


class Person(NamedTuple):
    typed: list[str]
    pseudonyms: dict[Identifier, str]  # of the identifiers that have a key


def look_up(store: SubjectKeys | None, typed: Sequence[str], file: Path | None) -> Person:
    lines = [*typed, *(read_text(file, "list of identifiers").splitlines() if file else ())]
    values = [line.strip() for line in lines if line.strip()]
    if not 0 < len(values) <= MAX_IDENTIFIERS:
        raise click.UsageError(
            f"Give 1 to {MAX_IDENTIFIERS} identifiers, such as an address and a phone number."
        )
    person = Person(values, {})
    if store is None:
        return person
    for number, value in enumerate(values, 1):
        known = store.pseudonyms(identifiers_typed(value))
        person.pseudonyms.update(known)
        if not known:
            warn(f"Identifier {number} has no key: it was never recorded in this form, or is erased already.")
    return person


def events_holding(archive: Archive, codes: Collection[str], span: Span = ALL_TIME) -> Iterator[SealedEvent]:
    """The verified events that hold one of these pseudonyms or fingerprints. Only they are decoded."""
    wanted = re.compile("|".join(map(re.escape, codes)).encode())
    with closing(Merger()) as merger, progress("Searching segments") as advance:
        for sealed in archive.manifests("events", span):
            manifest = sealed.manifest
            records = (
                entry
                for entry in archive.records(sealed)
                if wanted.search(entry.record.value or b"") and span.holds(entry.record.time_ms)
            )
            for found in decode_records(
                manifest, records, archive.schemas(manifest), lambda bad: warn(str(bad))
            ):
                sighting = merger.see(found.event)
                found.id_conflict = sighting == "conflict"
                if sighting != "resent":
                    yield found
            advance(1)
