"""Looks up a person by the identifiers that somebody typed, and finds a person or a secret in the archive."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from msgspec import Struct, field

from sealtrail.base.text import is_utf8
from sealtrail.base.times import Span
from sealtrail.chain.manifest import Content as Content
from sealtrail.errors import InvalidInputError
from sealtrail.people import Person as Person
from sealtrail.people import Search, look_up_person, look_up_secret
from sealtrail.people.person import Form
from sealtrail.people.person import Target as Target
from sealtrail.privacy.normal_forms import could_be_name
from sealtrail.reader import Archive
from sealtrail.service.deployment import Deployment
from sealtrail.service.readings import record_reading

MAX_IDENTIFIERS = 1000
MAX_IDENTIFIER_CHARS = 1000
MAX_SECRET_CHARS = 64 * 1024


class FindTotals(Struct):
    """`find` fills it in as it goes."""

    records: Counter[Content] = field(default_factory=Counter)
    by_form: Counter[tuple[Content, Form]] = field(default_factory=Counter)
    not_searched: list[str] = []
    complete: bool = True  # False if a privacy key is missing or the archive has no manifest


def person_of(deployment: Deployment, typed: Sequence[str]) -> Person:
    """Warns of each identifier that may not be understood as it was meant."""
    person = look_up_person(deployment.settings.privacy, checked_identifiers(typed))
    for hint in person.hints():
        deployment.warn(hint)
    return person


def select_person(deployment: Deployment, typed: Sequence[str]) -> Person:
    """For an export or a timeline. It also warns of who else is selected, and of what cannot be searched."""
    person = person_of(deployment, typed)
    for number, value in enumerate(person.given, 1):
        if could_be_name(value):
            deployment.warn(
                f"Identifier {number} may be a name. It also selects everybody else of that name."
            )
    for gap in person.not_searched:
        deployment.warn(f"Not searched: {gap}.")
    return person


def secret_of(deployment: Deployment, text: str) -> Target:
    if not 0 < len(text.strip()) <= MAX_SECRET_CHARS:
        raise InvalidInputError(f"Give one secret, of 1 to {MAX_SECRET_CHARS:,} characters.")
    return look_up_secret(deployment.settings.privacy, text.strip())


def find(
    deployment: Deployment, archive: Archive, target: Target, span: Span, content: Content, totals: FindTotals
) -> Iterator[dict[str, Any]]:
    """Yields the matching records of `content` as `cat` prints them, and counts those of every topic."""
    record_reading(deployment, "find", span)
    with closing(Search(target)) as search, deployment.progress("Searching segments") as advance:
        for match in search.sealed(archive, span, advance):
            if match.resent:
                continue
            totals.records[match.content] += 1
            totals.by_form.update((match.content, form) for form in match.forms)
            if match.row is None:
                deployment.warn(f"undecodable: {match.place}: it matches, but cannot be printed")
            elif match.content == content:
                yield match.row
    gaps = list(target.not_searched)
    if not archive.heads:
        gaps.append(
            f"the archive, as {archive.store.location} has no manifest. Check its bucket and prefix, or run "
            "`sealtrail seal` first"
        )
    totals.complete = not gaps
    gone = sorted(archive.report.without_content.items())
    gaps += [f"the content of records that is {state} ({count:,})" for state, count in gone]
    totals.not_searched = [*gaps, *search.not_searched, "what is only in Kafka, and not sealed yet"]


def checked_identifiers(typed: Sequence[str]) -> list[str]:
    """Leaves out blank and repeated ones."""
    values = list(dict.fromkeys(value.strip() for value in typed if value.strip()))
    if not 0 < len(values) <= MAX_IDENTIFIERS:
        raise InvalidInputError(
            f"Give 1 to {MAX_IDENTIFIERS} identifiers, such as an address and a phone number."
        )
    for number, value in enumerate(values, 1):
        readable = any(map(str.isalnum, value)) and is_utf8(value)
        if not readable or len(value) > MAX_IDENTIFIER_CHARS:
            raise InvalidInputError(
                f"Identifier {number} must be text with a letter or digit, of at most "
                f"{MAX_IDENTIFIER_CHARS:,} characters."
            )
    return values


def refuse_naming(person: Person, sealed_texts: Mapping[str, str]) -> None:
    """A sealed text would outlive the person's erasure. The keys say what each text is, for the error."""
    for what, text in sealed_texts.items():
        if person.clear.found_in(text):
            raise InvalidInputError(f"{what} is sealed, so it may not name the person.", fix="Cite a ticket.")
