"""Runs the rules over a text, in order. A first pass says which of them could find anything."""

import base64
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sealtrail.privacy.finders import commands, labels, personal, prose, secrets
from sealtrail.privacy.finders.field_names import SECRET_MEANINGS, FieldNames
from sealtrail.privacy.finders.formats.brackets import bracketed, inserted_rows
from sealtrail.privacy.finders.formats.markup import elements
from sealtrail.privacy.finders.formats.nodes import Node, Object, Value
from sealtrail.privacy.finders.formats.outlines import outlines
from sealtrail.privacy.finders.formats.tables import aligned_tables, labelled_rows, tables
from sealtrail.privacy.finders.hints import Hint, compile_hints
from sealtrail.privacy.finders.labels import bare_value
from sealtrail.privacy.finders.named_values import judge
from sealtrail.privacy.finders.normalized_text import MAX_ESCAPE_LAYERS, NormalizedText
from sealtrail.privacy.finders.scopes import PLAIN, Scope, holds_ids_as_keys, item_scopes, member_scopes
from sealtrail.privacy.finders.source_code import is_plain_data
from sealtrail.privacy.marks import MARK, Found

FindNames = Callable[[str, str], Iterable[tuple[int, int]]]

_MAX_REMEMBERED = 10_000
_MAX_REMEMBERED_CHARS = 128
_HANDLE = re.compile(r"\$CRED\{([^{}]+)\}")
_BASE64_JSON = re.compile(r"(?<![A-Za-z0-9+/])(?:eyJ|ewog|W3si)[A-Za-z0-9+/_-]{12,}+={0,2}")


_PHONE_HINTS = frozenset({Hint.PHONE, Hint.LABELLED_PHONE})
_NUMBER_HINTS = _PHONE_HINTS | {Hint.IBAN, Hint.CARD, Hint.ID}
_NAME_HINTS = frozenset({Hint.SECRET_NAME, Hint.PERSONAL_NAME})


class Scanner:
    def __init__(self, names: FieldNames | None = None) -> None:
        self.names = names or FieldNames()
        self._hints = compile_hints(self.names.personal)
        self._harmless: set[str] = set()

    def suspects(self, value: object) -> bool:
        """False if no text or field in this JSON value can hold anything."""
        return self._hints.any_in(value)

    def suspect_fields(self, event: dict[str, Any], fields: Collection[str]) -> list[str]:
        """Those of `fields` whose values it suspects."""
        return self._hints.fields_with_any(event, fields)

    def is_harmless(self, name: str) -> bool:
        """For a short text that comes again and again, such as a key or an agent's id. It is remembered."""
        if name in self._harmless:
            return True
        if len(name) > _MAX_REMEMBERED_CHARS or self.scan(name):
            return False
        if len(self._harmless) >= _MAX_REMEMBERED:
            self._harmless.clear()
        self._harmless.add(name)
        return True

    def scan(
        self,
        text: str,
        key: str = "",
        scope: Scope = PLAIN,
        *,
        declared: Collection[str] = (),
        find_names: FindNames | None = None,
    ) -> list[Found]:
        """What to replace, in order. `key` and `scope` are those of the field that holds the text.

        `declared` names further personal fields to look for inside it.
        """
        is_wanted = scope.meaning or scope.secret_part or scope.command or find_names
        # A text that its field speaks for is often taken whole, and then needs no hints.
        hints = None if is_wanted and text.isascii() else self._hints_in(text, declared)
        if not is_wanted and not hints:
            return []
        names = self.names.with_personal(declared) if declared else self.names
        view = NormalizedText(text)
        view.take(marks_and_handles(view.text))
        if whole := _by_its_field(view.text, scope):
            view.take([whole])
            if whole[:2] == (0, len(text)):
                return view.found
        if scope.command:
            view.take(commands.argument_secrets(scope.command, view.text))
        if not text.isascii():
            hints = self._hints_in(view.text, declared)
        elif hints is None:
            hints = self._hints_in(text, declared)
        outer = Scope("exempt" if scope.meaning == "exempt" else None, scope.of_people)
        labelled = labels.Labels(names)
        for _ in range(MAX_ESCAPE_LAYERS):
            _take_quoted(view, hints, outer, labelled)
            if not view.decode_backslashes():
                self._take_bare(view, hints, outer, labelled)
                if not view.decode_percents() and not view.decode_entities():
                    break
            view.take(marks_and_handles(view.text))
            hints = self._hints_in(view.text, declared)
        else:
            self._take_bare(view, hints, outer, labelled)
        _take_personal(view, hints, key, names)
        if find_names:
            spans = find_names(view.text, key)
            view.take([personal.found_as("name", view.text[start:end], start, end) for start, end in spans])
        return sorted(view.found)

    def _hints_in(self, text: str, declared: Collection[str]) -> Collection[int]:
        hints = self._hints.found_in(text)
        return {*hints, Hint.PERSONAL_NAME} if declared else hints

    def _take_bare(
        self, view: NormalizedText, hints: Collection[int], scope: Scope, labelled: labels.Labels
    ) -> None:
        """The rules that need the escapes decoded. Those that know best where a value ends come first."""
        names = labelled.names
        if Hint.PEM in hints:
            view.take(secrets.private_keys(view.text))
        if Hint.COMMAND in hints:
            view.take(commands.command_secrets(view.text))
        if not _NAME_HINTS.isdisjoint(hints):
            if "<" in view.text:
                view.take(values_in(elements(view.text), view.text, scope, names))
            view.take(values_in(labelled_rows(view.text, names.meaning_of), view.text, scope, names))
            if "\n" in view.text:
                view.take(values_in(aligned_tables(view.text, names.meaning_of), view.text, scope, names))
                view.take(values_in(tables(view.text, names.meaning_of), view.text, scope, names))
                view.take(values_in(outlines(view.text), view.text, scope, names))
            view.take(labels.bare_values(view.text, labelled))
        if Hint.PLACE in hints:
            view.take(secrets.placed_secrets(view.text))
        if Hint.SHAPE in hints:
            view.take(secrets.shaped_secrets(view.text))
            view.take(secrets.web_tokens(view.text))
            view.take(self._encoded_json(view.text))
            view.take(secrets.prefixed_secrets(view.text))
        if Hint.SECRET_NAME in hints:
            view.take(prose.spoken_passwords(view.text))
            view.take(prose.random_words(view.text, names))
        if Hint.CODE in hints:
            view.take(prose.one_time_codes(view.text))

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


def _by_its_field(text: str, scope: Scope) -> Found | None:
    if scope.secret_part:
        start, end = scope.secret_part
        return Found(start, end, "secret", text[start:end])
    return judge(scope.meaning, text, 0, len(text)) if scope.meaning else None


def _take_quoted(view: NormalizedText, hints: Collection[int], scope: Scope, labelled: labels.Labels) -> None:
    """The rules that read quotes, while escapes still show which of those end a value."""
    names = labelled.names
    if Hint.COMMAND in hints or not _NAME_HINTS.isdisjoint(hints):
        view.take(values_in(bracketed(view.text), view.text, scope, names))
    if Hint.INSERT in hints:
        view.take(values_in(inserted_rows(view.text), view.text, scope, names))
    if not _NAME_HINTS.isdisjoint(hints):
        view.take(labels.quoted_values(view.text, labelled))


def _take_personal(view: NormalizedText, hints: Collection[int], name: str, names: FieldNames) -> None:
    if Hint.EMAIL in hints:
        view.take(personal.emails(view.text))
    if Hint.SPOKEN in hints:
        view.take(prose.spoken_values(view.text, names))
        view.take(prose.introduced_people(view.text, names))
        view.take(prose.mailbox_names(view.text))
    if _NUMBER_HINTS.isdisjoint(hints):
        return
    view.take(personal.uuids(view.text))
    if Hint.ID in hints:
        view.take(personal.ids(view.text))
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


def marks_and_handles(text: str) -> list[Found]:
    """These stay, so that redacting twice changes nothing. A key or address is no handle's name."""
    if "[" not in text and "$CRED{" not in text:
        return []
    rules = (secrets.shaped_secrets, secrets.web_tokens, personal.emails, personal.cards)
    handles = (match for match in _HANDLE.finditer(text) if not any(any(rule(match[1])) for rule in rules))
    return sorted(Found(*match.span(), None) for match in (*MARK.finditer(text), *handles))


def values_in(nodes: Iterable[Node], text: str, scope: Scope, names: FieldNames) -> list[Found]:
    """Judges the values of the objects and lists that a text holds, as if they were an event's own."""
    found: list[Found] = []
    for node in nodes:
        if node and not isinstance(node, Value):
            _judge_parts(node, text, scope, names, found)
    return sorted(found, key=lambda one: (one.start, -one.end)) if len(found) > 1 else found


def _judge_parts(
    node: Object | list[Node], text: str, scope: Scope, names: FieldNames, found: list[Found]
) -> None:
    if isinstance(node, Object):
        members, scopes = node.members, member_scopes(node.members, scope, names)
    else:
        members, scopes = [("", item) for item in node], item_scopes(node, scope, names)
    meaning_of_keys = scope.meaning if holds_ids_as_keys(scope) else None
    for (key, part), inner in zip(members, scopes, strict=True):
        if meaning_of_keys and isinstance(key, Value) and not inner.meaning:
            if one := judge(meaning_of_keys, key, key.start, key.end):
                found.append(one)
            inner = Scope(meaning_of_keys) if isinstance(part, Object) else inner
        if isinstance(part, Value):
            if inner is not PLAIN and (one := _judged(part, text, inner, names)):
                found.append(one)
        elif part:
            _judge_parts(part, text, inner, names, found)


def _judged(value: Value, text: str, scope: Scope, names: FieldNames) -> Found | None:
    if scope.secret_part and value.style == "literal":
        start, end = scope.secret_part
        return Found(value.start + start, value.end - (len(value) - end), "secret", value[start:end])
    if not scope.meaning:
        return None
    if value.style == "literal":
        return judge(scope.meaning, value, value.start, value.end, cut=value.cut)
    if not is_plain_data(value, names):
        return None
    is_lower_case_name = scope.meaning == "name" and value.replace(" ", "").isalpha() and value.islower()
    if (
        scope.meaning in SECRET_MEANINGS
        or scope.meaning in ("personal", "address_part")
        or is_lower_case_name
    ):
        return judge(scope.meaning, value, value.start, value.end)
    return bare_value(text, scope.meaning, value.start, value.end)
