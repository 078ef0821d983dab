"""What a field's name says about its value."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import get_args

from sealtrail.privacy import vocabulary
from sealtrail.privacy.patterns import lazy_pattern
from sealtrail.privacy.view import fold
from sealtrail.privacy.vocabulary import Role, SecretRole, with_gaps

MAX_NAME_CHARS = 128
SECRET_ROLES = frozenset(get_args(SecretRole))

_WORD_BREAK = lazy_pattern(
    r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<![\0-\u024f])(?=[A-Za-z])"
)
# Japanese has no gaps between words, so there a term may start anywhere.
_WORD_START = r"(?:\A|_|(?![\0-\x7f]))"


def _ending(terms: str, tail: str = "") -> re.Pattern[str]:
    return lazy_pattern(rf"{_WORD_START}(?:{with_gaps(terms, '_?')}){tail}\Z")


_SECRET_TAIL = rf"(?:_?(?:{vocabulary.SECRET_QUALIFIERS})){{0,3}}"
_PERSONAL_TAIL = rf"(?:_?(?:{vocabulary.PERSONAL_QUALIFIERS})){{0,2}}"
_SECRETS = [(role, _ending(terms, _SECRET_TAIL)) for role, terms in vocabulary.SECRET_TERMS.items()]
_SECRETS_INSIDE = [(role, _ending(terms, "_.*")) for role, terms in vocabulary.SECRET_TERMS.items()]
_PERSONAL = [(role, _ending(terms, _PERSONAL_TAIL)) for role, terms in vocabulary.PERSONAL_TERMS.items()]
_HARMLESS = _ending(f"{vocabulary.NO_SECRET}|{vocabulary.NOT_PERSONAL}", r"_?\d*")
_ABOUT_A_SECRET = _ending(vocabulary.ABOUT_A_SECRET)
_PEOPLE = _ending(vocabulary.PEOPLE, with_gaps(vocabulary.ABOUT_PEOPLE, "_?"))
_BARE_NAME = lazy_pattern(rf"(?:(?:{vocabulary.WHOSE_NAME})_?)?names?|.*(?:owner|author|assignee)")


class Names:
    """`personal_fields` and `exempt_fields` come from the policy. Neither makes a secret any less one."""

    def __init__(self, personal_fields: Iterable[str] = (), exempt_fields: Iterable[str] = ()) -> None:
        self.personal = frozenset(filter(None, map(words_of, personal_fields)))
        self.exempt = frozenset(filter(None, map(words_of, exempt_fields))) - self.personal

    def role_of(self, name: str) -> Role | None:
        words, role = _read(name[-MAX_NAME_CHARS:])
        if words in self.personal and role != "password":
            return "personal"
        return "exempt" if words in self.exempt and role not in SECRET_ROLES else role

    def with_personal(self, fields: Iterable[str]) -> "Names":
        return Names([*self.personal, *fields], self.exempt)


def words_of(name: str) -> str:
    """dateOfBirth, Date of Birth and DATE-OF-BIRTH are all date_of_birth."""
    return _WORD_BREAK.sub("_", fold(name)).strip("_").lower()


def key_words(name: str) -> str:
    """`words_of`, remembered, for the names that come again and again."""
    return _read(name[-MAX_NAME_CHARS:])[0]


@lru_cache(4096)
def means_people(name: str) -> bool:
    """As `passengers` and `customer_details` do."""
    return _PEOPLE.search(key_words(name)) is not None


def is_about_a_secret(name: str) -> bool:
    return _ABOUT_A_SECRET.search(key_words(name)) is not None


@lru_cache(16384)
def _read(name: str) -> tuple[str, Role | None]:
    words = words_of(name)
    if _HARMLESS.search(words):
        return words, None
    is_variable = name.isupper() or name.startswith("--")  # and so no word of a language
    if role := _first(_SECRETS, words):
        return words, "password" if role == "token" and is_variable and words.endswith("token") else role
    if role := vocabulary.WHOLE_NAMES.get(words) or _first(_PERSONAL, words):
        if role != "any_name" or _BARE_NAME.fullmatch(words):
            return words, role
        if means_people(words.rpartition("_")[0]):  # as in user.profile.name
            return words, "person"
    if (role := _first(_SECRETS_INSIDE, words)) and not _ABOUT_A_SECRET.search(words):
        return words, "token" if role == "password" and is_variable else "random"
    return words, None


def _first(patterns: list[tuple[Role, re.Pattern[str]]], words: str) -> Role | None:
    return next((role for role, pattern in patterns if pattern.search(words)), None)
