"""The options by which commands name a person."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sealtrail.base.files import read_text
from sealtrail.cli.options import FILE, Command
from sealtrail.service.deployment import Deployment

if TYPE_CHECKING:
    from sealtrail.service.people import Person

identifiers_argument = click.argument("typed", metavar="[IDENTIFIER]...", nargs=-1)
identifiers_option = click.option("--file", type=FILE, help="Read identifiers from this file, one a line.")


def person_options(command: Command) -> Command:
    """Gives a command the arguments `person` and `person_file`, which `select_person` takes."""
    typed = click.option(
        "--person",
        metavar="IDENTIFIER",
        multiple=True,
        help="Only this person. Repeat it for each address, number, name or id that they have.",
    )
    file = click.option("--person-file", type=FILE, help="Read the person's identifiers, one a line.")
    return typed(file(command))


def select_person(deployment: Deployment, typed: Sequence[str], file: Path | None) -> "Person | None":
    """Returns None if neither option was given."""
    if not typed and file is None:
        return None
    from sealtrail.service import people  # slow to import, and most runs name no person

    return people.select_person(deployment, read_identifiers(typed, file))


def read_identifiers(typed: Sequence[str], file: Path | None) -> list[str]:
    return [*typed, *(read_text(file, "list of identifiers").splitlines() if file else ())]
