"""What a field's name says about its value."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import get_args

from sealtrail.privacy.finders import vocabulary
from sealtrail.privacy.finders.normalized_text import fold
from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.finders.vocabulary import Meaning, SecretMeaning, with_gaps

MAX_NAME_CHARS = 128
SECRET_MEANINGS = frozenset(get_args(SecretMeaning))

_WORD_BREAK = lazy_pattern(
    r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<![\0-\u024f])(?=[A-Za-z])"
)
# Japanese has no gaps between words, so there a term may start anywhere.
_WORD_START = r"(?:\A|_|(?![\0-\x7f]))"


def _ending(terms: str, tail: str = "") -> re.Pattern[str]:
    return lazy_pattern(rf"{_WORD_START}(?:{with_gaps(terms, '_?')}){tail}\Z")


_SECRET_TAIL = rf"(?:_?(?:{vocabulary.SECRET_QUALIFIERS})){{0,3}}"
_PERSONAL_TAIL = rf"(?:_?(?:{vocabulary.PERSONAL_QUALIFIERS})){{0,2}}"
_SECRETS = [(meaning, _ending(terms, _SECRET_TAIL)) for meaning, terms in vocabulary.SECRET_TERMS.items()]
_SECRETS_INSIDE = [(meaning, _ending(terms, "_.*")) for meaning, terms in vocabulary.SECRET_TERMS.items()]
_PERSONAL = [
    (meaning, _ending(terms, _PERSONAL_TAIL)) for meaning, terms in vocabulary.PERSONAL_TERMS.items()
]
_HARMLESS = _ending(f"{vocabulary.NO_SECRET}|{vocabulary.NOT_PERSONAL}", r"_?\d*")
_ABOUT_A_SECRET = _ending(vocabulary.ABOUT_A_SECRET)
_PEOPLE = _ending(vocabulary.PEOPLE, with_gaps(vocabulary.ABOUT_PEOPLE, "_?"))
_BARE_NAME = lazy_pattern(rf"(?:(?:{vocabulary.WHOSE_NAME})_?)?names?|.*(?:owner|author|assignee)")


class FieldNames:
    """`personal_fields` and `exempt_fields` come from the policy. Neither makes a secret any less one."""

    def __init__(self, personal_fields: Iterable[str] = (), exempt_fields: Iterable[str] = ()) -> None:
        self.personal = frozenset(filter(None, map(words_of, personal_fields)))
        self.exempt = frozenset(filter(None, map(words_of, exempt_fields))) - self.personal

    def meaning_of(self, name: str) -> Meaning | None:
        words, meaning = _read(name[-MAX_NAME_CHARS:])
        if words in self.personal and meaning != "password":
            return "personal"
        return "exempt" if words in self.exempt and meaning not in SECRET_MEANINGS else meaning

    def with_personal(self, fields: Iterable[str]) -> "FieldNames":
        return FieldNames([*self.personal, *fields], self.exempt)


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
def _read(name: str) -> tuple[str, Meaning | None]:
    words = words_of(name)
    if _HARMLESS.search(words):
        return words, None
    is_variable = name.isupper() or name.startswith("--")  # and so no word of a language
    if meaning := _first(_SECRETS, words):
        always_secret = meaning == "token" and is_variable and words.endswith("token")  # as NPM_TOKEN is
        return words, "password" if always_secret else meaning
    if meaning := vocabulary.WHOLE_NAMES.get(words) or _first(_PERSONAL, words):
        if meaning != "any_name" or _BARE_NAME.fullmatch(words):
            return words, meaning
        if means_people(words.rpartition("_")[0]):  # as in user.profile.name
            return words, "person"
    if (meaning := _first(_SECRETS_INSIDE, words)) and not _ABOUT_A_SECRET.search(words):
        return words, "token" if meaning == "password" and is_variable else "random"
    return words, None


def _first(patterns: list[tuple[Meaning, re.Pattern[str]]], words: str) -> Meaning | None:
    return next((meaning for meaning, pattern in patterns if pattern.search(words)), None)
