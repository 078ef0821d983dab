"""Turns the model's opinion of each word into whole names.

The model sees well that words name something, and less well whether that is a person, a firm or a place. So
neighbouring words that name something form a phrase, and the phrase is taken or left as a whole.
"""

import re

from sealtrail.privacy.ner.words import Chances, Word

LIKELY = 0.5
_NEARBY_CHARS = 40
_TITLES = frozenset({"Mr", "Mrs", "Ms", "Mx", "Dr", "Prof"})

_JOINT = re.compile(r"[ \u00a0'\u2019-]")
_AFTER_INITIAL = re.compile(r"\.[ \u00a0]?")
# A bare "name" is as often a file's or a product's.
_LABEL = r"(?i)(?<![a-z])(?:first|middle|last|given|family|maiden|sur|my|his|her)[ _-]?name"
# After `my name is` or `last_name:`, any entity is a person. A quoted value there is always one.
_LABELLED = re.compile(rf"{_LABEL}(?: is |\W{{1,6}})\Z")
_LABELLED_IN_QUOTES = re.compile(rf"""{_LABEL}["']? ?[:=] ?["']\Z""")
# Streets are often named after people. A house number tells "12 Ada Lane" from Ms Lane.
_STREET_FIRST = r"(?:Rue|Rua|Via|Viale|Calle|Avenida|Avenue|Avda?\.|Av\.|Plaza|Piazza|Boulevard|ul\.)"
_STREET_LAST = r"(?:Street|St|Road|Rd|Avenue|Ave|Boulevard|Blvd|Lane|Drive|Way|Square|Highway)"
_CAPITALISED = r"(?:[^\W\d_a-z][\w'-]{0,30} )"
_STREET = re.compile(
    rf"\d,? {_STREET_FIRST} (?:d[aeiou]s? )?(?:{_CAPITALISED}){{0,2}}\w+"
    rf"|\b{_STREET_FIRST} (?:d[aeiou]s? )?{_CAPITALISED}{{1,3}}\d"
    rf"|\d {_CAPITALISED}{{1,3}}{_STREET_LAST}\b"
)

Phrase = list[Word]


def name_spans(text: str, words: list[Word], chances: list[Chances]) -> list[tuple[int, int]]:
    classified = [(word, *chance) for word, chance in zip(words, chances, strict=True) if _may_name(word)]
    # A word that is a person's name once is one throughout the text.
    names = {word.text for word, person, _ in classified if person > LIKELY and len(word.text) > 1}
    naming = [
        word
        for word, _, anything in classified
        if anything > LIKELY or _is_dotted_initial(text, word) or _follows(_LABELLED_IN_QUOTES, text, word)
    ]
    people = [
        phrase
        for phrase in _phrases(text, naming)
        if any(word.text in names for word in phrase)
        or _has_middle_initial(phrase)
        or _follows(_LABELLED, text, phrase[0])
    ]
    streets = (
        {place for street in _STREET.finditer(text) for place in range(*street.span())} if people else ()
    )
    return [
        (phrase[0].start, phrase[-1].end)
        for phrase in people
        if not all(word.start in streets for word in phrase)
    ]


def _may_name(word: Word) -> bool:
    return word.text[0].isalpha() and word.text not in _TITLES


def _phrases(text: str, words: list[Word]) -> list[Phrase]:
    phrases: list[Phrase] = []
    for word in words:
        if phrases and _are_joined(text, phrases[-1][-1], word):
            phrases[-1].append(word)
        else:
            phrases.append([word])
    return phrases


def _are_joined(text: str, left: Word, right: Word) -> bool:
    between = text, left.end, right.start
    return bool(_JOINT.fullmatch(*between) or (len(left.text) == 1 and _AFTER_INITIAL.fullmatch(*between)))


def _is_dotted_initial(text: str, word: Word) -> bool:
    return len(word.text) == 1 and word.text.isupper() and text.startswith(".", word.end)


def _has_middle_initial(phrase: Phrase) -> bool:
    return [len(word.text) == 1 for word in phrase] == [False, True, False] and all(
        word.text.istitle() for word in phrase
    )


def _follows(label: re.Pattern[str], text: str, word: Word) -> bool:
    return bool(label.search(text, max(0, word.start - _NEARBY_CHARS), word.start))
