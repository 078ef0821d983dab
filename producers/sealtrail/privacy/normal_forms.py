"""One spelling for each name and each date of birth, so that a person has one key however they were written.

A value's key is stored under its normal form. Changing these rules would orphan the keys that exist.
"""

import re
from contextlib import suppress
from datetime import date

_TITLES = frozenset({"mr", "mrs", "ms", "mx", "miss", "dr", "prof", "professor", "sir", "dame", "rev"})
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MAX_DATE_CHARS = 64
_TIME_OF_DAY = re.compile(r"[t ]\d\d:\d\d[\d:.+z -]*\Z")
_DATE_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|\bof\b|[\s,./年月日-]")


def name_words(name: str) -> list[str]:
    """`Marsh, Ms. Ivy J.` gives `Ivy` and `Marsh`: the given name first, with no title or middle initial."""
    surname, _, given = name.partition(",")
    words = [word for word in re.split(r"[\s,]+", f"{given} {surname}") if word.strip(".")]
    words = [word for word in words[:-1] if word.rstrip(".").casefold() not in _TITLES] + words[-1:]
    return [
        word.rstrip(".")
        for place, word in enumerate(words)
        if not (0 < place < len(words) - 1 and _is_initials(word))
    ]


def normal_name(name: str) -> str:
    """The words are sorted, because `Marsh Ivy` has no comma to show which is the surname."""
    return " ".join(sorted(name_words(name))) or name


def normal_date(text: str) -> str | None:
    """The date as `1980-05-03`. None if the text is no date, or can be read in two ways."""
    dates = possible_dates(text)
    return dates.pop().isoformat() if len(dates) == 1 else None


def possible_dates(text: str) -> set[date]:
    """`03/05/1980` has two. A year of two digits has none, as its century is not known."""
    if len(text) > _MAX_DATE_CHARS:
        return set()
    text = re.sub(r"\A(\d{4})(\d\d)(\d\d)\Z", r"\1 \2 \3", _TIME_OF_DAY.sub("", text.casefold()))
    parts = re.findall(r"\d+|[^\d ]+", _DATE_FILLER.sub(" ", text))
    if len(parts) != 3:
        return set()
    first, second, third = parts
    year_is_first = first.isdecimal() and len(first) == 4
    orders = [(first, second, third)] if year_is_first else [(third, second, first), (third, first, second)]
    dates = set()
    for year, month, day in orders:
        with suppress(ValueError):
            if len(year) == 4 and len(day) <= 2:
                dates.add(date(int(year), _month_number(month), int(day)))
    return dates


def usual_spellings(value: str) -> list[str]:
    """Other ways to write a typed name or date, to look for where no normal form was applied."""
    if iso := normal_date(value):
        day = date.fromisoformat(iso)
        months = (_MONTHS[day.month - 1], _MONTHS[day.month - 1][:3])
        orders = [order for month in months for order in (f"{day.day} {month}", f"{month} {day.day},")]
        return [iso, *(f"{order} {day.year}" for order in orders)]
    if could_be_name(value) and len(words := name_words(value)) > 1:
        return [" ".join(words), f"{words[-1]}, {' '.join(words[:-1])}"]
    return []


def could_be_name(value: str) -> bool:
    return re.search(r"[\d@]", value) is None


def _is_initials(word: str) -> bool:
    """`J`, `J.` or `J.R.`. In a script with no letter case, one character can be a whole name."""
    return re.fullmatch(r"(?:\w\.)*\w\.?", word) is not None and word.upper() != word.lower()


def _month_number(month: str) -> int:
    named = [n for n, name in enumerate(_MONTHS, 1) if len(month) >= 3 and name.startswith(month)]
    return named[0] if named else int(month) if len(month) <= 2 else 0
