"""Runs the rules over a text, in order. One pass of RE2 first says which of them could find anything."""

import base64
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache

import re2
from msgspec.json import encode as to_json

from sealtrail.privacy import labels, personal, secrets
from sealtrail.privacy.marks import MARK, Found
from sealtrail.privacy.names import NAME_ENDINGS, Names, Role
from sealtrail.privacy.view import View

MAX_ESCAPE_LAYERS = 8

_HANDLE = re.compile(r"\$CRED\{([^{}]+)\}")
_BASE64_JSON = re.compile(r"(?<![A-Za-z0-9+/])(?:eyJ|ewog|W3si)[A-Za-z0-9+/_-]{12,}+={0,2}")


class Hint(IntEnum):
    ENCODED = 0
    LABEL = 1
    PEM = 2
    SHAPE = 3
    PLACE = 4
    EMAIL = 5
    IBAN = 6
    CARD = 7
    PHONE = 8
    LABELLED_PHONE = 9


_PHONE_HINTS = frozenset({Hint.PHONE, Hint.LABELLED_PHONE})
_NUMBER_HINTS = _PHONE_HINTS | {Hint.IBAN, Hint.CARD}


class Scanner:
    def __init__(self, personal_fields: Iterable[str] = ()) -> None:
        self.names = Names(personal_fields)
        self._hints = _compile_hints(self.names.personal)

    def suspects(self, value: object) -> bool:
        """False if no text or field in this JSON value can hold anything."""
        try:
            return self._hints.Match(value.encode() if type(value) is str else to_json(value)) is not None
        except Exception:  # the rules then read it part by part, and it is withheld if they fail too
            return True

    def scan(self, text: str, name: str = "", role: Role | None = None) -> list[Found]:
        """What to replace, in order. `name` and `role` are those of the field that holds the text."""
        hints = self._hints_in(text)
        if not hints and not role:
            return []
        view = View(text)
        view.take(_marks_and_handles(view.text))
        if role and (whole := labels.judge(role, view.text, 0, len(text))):
            view.take([whole])
        if not text.isascii():
            hints = self._hints_in(view.text)
        for _ in range(MAX_ESCAPE_LAYERS):
            if Hint.LABEL in hints:
                view.take(labels.quoted_values(view.text, self.names))
            if not view.decode_backslashes():
                self._take_secrets(view, hints)
                if not view.decode_percents():
                    break
            view.take(_marks_and_handles(view.text))
            hints = self._hints_in(view.text)
        else:
            self._take_secrets(view, hints)
        _take_personal(view, hints, name)
        return sorted(view.found)

    def _hints_in(self, text: str) -> Collection[int]:
        return self._hints.Match(text.encode()) or ()

    def _take_secrets(self, view: View, hints: Collection[int]) -> None:
        if Hint.PEM in hints:
            view.take(secrets.private_keys(view.text))
        if Hint.LABEL in hints:
            view.take(labels.bare_values(view.text, self.names))
        if Hint.PLACE in hints:
            view.take(secrets.placed_secrets(view.text))
        if Hint.SHAPE in hints:
            view.take(secrets.shaped_secrets(view.text))
            view.take(secrets.web_tokens(view.text))
            view.take(self._encoded_json(view.text))

    def _encoded_json(self, text: str) -> Iterator[Found]:
        """Base64 cannot be replaced in part, so the whole gives way to what it held, a secret first."""
        for match in _BASE64_JSON.finditer(text):
            with suppress(ValueError):
                letters = match[0].rstrip("=")
                whole_bytes = letters[:-1] if len(letters) % 4 == 1 else letters
                decoded = base64.urlsafe_b64decode(whole_bytes + "==").decode(errors="replace")
                if inside := self.scan(decoded):
                    first = min(inside, key=lambda found: found.kind != "secret")
                    yield Found(*match.span(), first.kind, first.value)


def _take_personal(view: View, hints: Collection[int], name: str) -> None:
    if Hint.EMAIL in hints:
        view.take(personal.emails(view.text))
    if _NUMBER_HINTS.isdisjoint(hints):
        return
    view.take(personal.uuids(view.text))
    if Hint.IBAN in hints:
        view.take(personal.ibans(view.text))
    if not _PHONE_HINTS.isdisjoint(hints):  # before cards, as the digits after a + may pass for one
        view.take(personal.phones(view.text))
    if Hint.CARD in hints:
        view.take(personal.cards(view.text))
        view.take(personal.my_numbers(view.text, name))
    if Hint.LABELLED_PHONE in hints:
        view.take(personal.labelled_phones(view.text))
    view.take(personal.cut_numbers(view.text))


def _marks_and_handles(text: str) -> list[Found]:
    """These stay, so that redacting twice changes nothing. A key or address is no handle's name."""
    if "[" not in text and "$CRED{" not in text:
        return []
    rules = (secrets.shaped_secrets, secrets.web_tokens, personal.emails, personal.cards)
    handles = (match for match in _HANDLE.finditer(text) if not any(any(rule(match[1])) for rule in rules))
    return sorted(Found(*match.span(), None) for match in (*MARK.finditer(text), *handles))


@cache
def _compile_hints(personal_fields: frozenset[str]) -> re2.Set:
    """Each pattern holds in a text as it is, and also once that text is escaped as JSON."""
    named = ("[^a-z0-9]*".join(map(re2.escape, field.split("_"))) for field in sorted(personal_fields))
    endings = "|".join([NAME_ENDINGS, *named])
    patterns = {
        Hint.ENCODED: r"\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|[\x{ff01}-\x{ff5e}]|[^\P{Nd}0-9]"
        r"|[\d)][\x{a0}\x{2009}-\x{2013}\x{202f}\x{2212}\x{3000}\x{30fc}\x{ff70}]",
        Hint.LABEL: rf"""(?i)(?:{endings})[_.*?!)\] -]*(?:\\*["']\]?[\s\\]*[:=,}}]|(?:\s|\\+[tn])*[:=>])"""
        rf"""|-[a-z_-]*(?:{endings}) |name\W+\S*(?:{endings})(?:\s|\\+n)+value""",
        Hint.PEM: "PRIVATE KEY",
        Hint.SHAPE: f"{secrets.SHAPE_STARTS}|ewog|W3si",
        Hint.PLACE: f"(?i){secrets.PLACE_STARTS}",
        Hint.EMAIL: "@",
        Hint.IBAN: f"(?i){personal.IBAN_STARTS}",
        Hint.CARD: personal.CARD_STARTS,
        Hint.PHONE: f"(?i){personal.PHONE_STARTS}",
        Hint.LABELLED_PHONE: f"(?i){personal.LABELLED_PHONE_STARTS}",
    }
    options = re2.Options()
    options.max_mem = 32 << 20
    options.log_errors = False
    hints = re2.Set.SearchSet(options)
    for hint in Hint:
        hints.Add(patterns[hint])
    hints.Compile()
    return hints
