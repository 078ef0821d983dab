"""The options by which commands name a person."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sealtrail.base.files import read_text
from sealtrail.cli.options import FILE
from sealtrail.cli.output import warn
from sealtrail.privacy.normal_forms import could_be_name
from sealtrail.privacy.spellings import Spellings
from sealtrail.settings.sections import Settings

if TYPE_CHECKING:
    from sealtrail.people.person import Person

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


def select_person(settings: Settings, typed: Sequence[str], file: Path | None) -> "Person | None":
    """None if neither option was given. It warns of what cannot be searched."""
    if not typed and file is None:
        return None
    from sealtrail.people.person import look_up_person  # SQLAlchemy is slow to import

    person = look_up_person(settings.privacy, read_identifiers(typed, file))
    for number, value in enumerate(person.given, 1):
        if could_be_name(value):
            warn(f"Identifier {number} may be a name. It also selects everybody else who has that name.")
    for hint in person.hints():
        warn(hint)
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


def refuse_naming(typed: Sequence[str], sealed_texts: Mapping[str, str]) -> None:
    """`sealed_texts` are by the option that gave each."""
    spellings = Spellings(typed)
    for option, text in sealed_texts.items():
        if spellings.found_in(text):
            raise click.UsageError(f"{option} is sealed, so it may not name the person. Cite a ticket.")
