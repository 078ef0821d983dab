"""What `erase` and `find` share: a person's identifiers, their pseudonyms, and the events that hold them."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import click

from sealtrail.auditor.events.reading import SealedEvent, decode_records
from sealtrail.auditor.events.resent import Merger
from sealtrail.auditor.reader import ALL_TIME, Archive, Span
from sealtrail.cli.options import FILE
from sealtrail.cli.output import progress, warn
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.personal import identifiers_typed
from sealtrail.privacy.subject_keys import SubjectKeys
from sealtrail.settings.files import read_text

MAX_IDENTIFIERS = 1000

identifiers_argument = click.argument("typed", metavar="[IDENTIFIER]...", nargs=-1)
identifiers_option = click.option("--file", type=FILE, help="Read identifiers from this file, one a line.")
archive_option = click.option(
    "--archive", "location", metavar="LOCATION", help="s3://... or a folder. Default: the settings' bucket."
)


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
