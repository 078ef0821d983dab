"""Replaces the secrets and personal data in an event, or in any JSON value."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sealtrail.events.schema import Event
from sealtrail.policy.model import Patterns
from sealtrail.privacy.key import PrivacyKey
from sealtrail.privacy.marks import WITHHELD, Found, Identifier, mark
from sealtrail.privacy.names import Role
from sealtrail.privacy.personal import is_card
from sealtrail.privacy.pseudonyms import Pseudonyms
from sealtrail.privacy.scanner import Scanner

MAX_NEW_IDENTIFIERS = 1000  # in one event; further ones are masked
MASKED_SECRET = "masked"  # in `secret_fingerprints`, when there is no key

# The event's own fields that a policy can name. A policy's "name" does not mean a log line's.
_MAY_BE_PERSONAL = frozenset({"on_behalf_of", "recipients", "session_id", "parent_session_id", "reviewer"})
# Those that are the same in event after event. A value in which no rule could find anything is remembered.
_REPEATING = frozenset(
    {"agent_id", "agent_role", "agent_version", "deployment_env", "session_id", "tool_name"}
    | {"parent_agent_id", "parent_session_id", "purpose", "legal_basis", "authorization_level", "model"}
)
_MAX_REMEMBERED = 10_000
_MAX_REMEMBERED_CHARS = 128
# In their own form these are no one's number, whatever their digits.
_ID_FORMS = {
    **dict.fromkeys(("trace_id", "span_id"), re.compile(r"[0-9a-f]{16}(?:[0-9a-f]{16})?")),
    **dict.fromkeys(("event_id", "intent_id"), re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")),
}
_HEADER = re.compile(r"(?i)(?:proxy-)?authorization|cookie|x-[\w-]+|api-key|password")

Roles = Mapping[str, Role]

log = logging.getLogger("sealtrail.privacy")


class Redactor:
    """Safe across threads and fork. With no key, it masks."""

    def __init__(
        self,
        key: PrivacyKey | None = None,
        pseudonyms: Pseudonyms | None = None,
        *,
        personal_fields: Iterable[str] = (),
        keep_addresses: Iterable[str] = (),
    ) -> None:
        self._key = key
        self._pseudonyms = pseudonyms
        self._scanner = Scanner(personal_fields)
        self._kept = Patterns(pattern.casefold() for pattern in keep_addresses)
        self._own_roles: Roles = dict.fromkeys(_MAY_BE_PERSONAL & self._scanner.names.personal, "personal")
        self._harmless: set[str] = set()

    def redact(self, event: Event, fields: Collection[str]) -> Event:
        """Return what changes in these fields, whose values are plain JSON, and the lists that say so."""
        roles = self._roles(event)
        suspects = self._suspects(event, fields, roles)
        if not suspects:
            return {}
        walk = self._walk(self._key, self._pseudonyms.cached() if self._pseudonyms else {})
        changes = walk.fields(suspects, roles)
        if walk.unknown and self._pseudonyms and (fetched := self._pseudonyms.fetch(walk.unknown)):
            walk = self._walk(self._key, {**walk.used, **fetched})
            changes = walk.fields(suspects, roles)
        for name, added in (("personal_data_fields", walk.paths), ("secret_fingerprints", walk.fingerprints)):
            if added and name in fields:
                given = changes.get(name) or event.get(name) or []
                changes[name] = list(dict.fromkeys([*given, *added]))
        return changes

    def mask(self, value: Any, *, personal: bool = True) -> Any:
        """A JSON value with masks, which need no key or store. `personal=False` masks only secrets."""
        if not self._scanner.suspects(value):
            return value
        walk = self._walk(None, {})
        walk.secrets_only = not personal
        return walk.fields({"": value}, {}).get("", value)

    def _walk(self, key: PrivacyKey | None, known: Mapping[Identifier, str]) -> "_Walk":
        return _Walk(self._scanner, self._kept, key, known)

    def _roles(self, event: Event) -> Roles:
        """What is known of the event's own fields. A state's name speaks for its values, as a key does."""
        name = event.get("name") if event.get("kind") == "state_change" else None
        if isinstance(name, str) and (role := self._scanner.names.role_of(name)):
            return {**self._own_roles, "before": role, "after": role}
        return self._own_roles

    def _suspects(self, event: Event, fields: Collection[str], roles: Roles) -> Event:
        """The fields that could hold anything. Most events have none."""
        suspects = {}
        for name, value in event.items():
            if name not in fields or (name in _ID_FORMS and _is_id(name, value)):
                continue
            repeats = name in _REPEATING and type(value) is str and len(value) <= _MAX_REMEMBERED_CHARS
            if name in roles:
                suspects[name] = value
            elif repeats and value in self._harmless:
                continue
            elif self._scanner.suspects(value):
                suspects[name] = value
            elif repeats:
                if len(self._harmless) >= _MAX_REMEMBERED:
                    self._harmless.clear()
                self._harmless.add(value)
        return suspects


class _Walk:
    def __init__(
        self, scanner: Scanner, kept: Patterns, key: PrivacyKey | None, known: Mapping[Identifier, str]
    ) -> None:
        self.secrets_only = False
        self.paths: dict[str, None] = {}
        self.fingerprints: dict[str, None] = {}
        self.used: dict[Identifier, str] = {}
        self.unknown: set[Identifier] = set()
        self._scanner = scanner
        self._role_of = scanner.names.role_of
        self._kept = kept
        self._key = key
        self._known = known
        self._field = ""

    def fields(self, values: Event, roles: Roles) -> Event:
        changes: Event = {}
        for name, value in values.items():
            self._field = name
            try:
                redacted = self._field_value(name, value, roles.get(name))
            except Exception as error:  # its message may hold the value
                log.error(
                    "sealtrail: `%s` was withheld, as redaction failed (%s).", name, type(error).__name__
                )
                redacted = _withheld(value)
            if redacted is not value and redacted != value:
                changes[name] = redacted
        return changes

    def _field_value(self, name: str, value: Any, role: Role | None) -> Any:
        if name == "credential_handles_used":
            return [
                self._text(f"$CRED{{{item}}}", name).removeprefix("$CRED{").removesuffix("}")
                for item in value
            ]
        return self._value(value, name, role)

    def _value(self, value: Any, path: str, role: Role | None) -> Any:
        if isinstance(value, str):
            return self._text(value, path, role)
        if isinstance(value, dict):
            return self._object(value, path, role)
        if isinstance(value, list):
            return self._array(value, path, role)
        if type(value) in (int, float) and (role or (type(value) is int and is_card(str(value)))):
            redacted = self._text(str(value), path, role)
            return value if redacted == str(value) else redacted
        return value

    def _object(self, members: dict[str, Any], path: str, role: Role | None) -> dict[str, Any]:
        inherited = role if role in ("password", "personal") or "$bytes" in members else None
        label = next((members[key] for key in ("name", "Name", "key", "Key") if key in members), None)
        redacted: dict[str, Any] = {}
        for key, value in members.items():
            name = self._text(key, path)
            is_pair = key in ("value", "Value") and isinstance(label, str)  # {"name": "TOKEN", "value": ...}
            member_role = self._role_of(str(label) if is_pair else key)
            if inherited and member_role in (None, "key"):
                member_role = inherited
            value = self._value(value, f"{path}.{name}" if len(path) < 256 else path, member_role)
            while name in redacted:  # two masked keys
                name = f"{name}#{len(redacted)}"
            redacted[name] = value
        return redacted

    def _array(self, items: list[Any], path: str, role: Role | None) -> list[Any]:
        redacted, previous = [], ""
        for item in items:
            is_header = len(items) == 2 and _HEADER.fullmatch(previous)
            if role or not isinstance(item, str) or not previous:
                redacted.append(self._value(item, path, role))
            elif is_header or (previous[0] == "-" and "=" not in previous and not item.startswith("-")):
                named = self._role_of(previous)
                redacted.append(self._text(item, path, named, "" if named else _command(items[:2], previous)))
            else:
                command = _command(items[:2], "") if item.startswith("-") else ""
                redacted.append(self._text(item, path, None, command))
            previous = item if isinstance(item, str) else ""
        return redacted

    def _text(self, text: str, path: str, role: Role | None = None, before: str = "") -> str:
        """`before` is read with the text, but is no part of it."""
        pieces, position = [], 0
        for found in self._scanner.scan(before + text, path, role):
            start, end = max(found.start - len(before), 0), found.end - len(before)
            if end > 0 and (replacement := self._mark(found, path)):
                pieces += [text[position:start], replacement]
                position = end
        return "".join(pieces) + text[position:] if pieces else text

    def _mark(self, found: Found, path: str) -> str | None:
        _, _, kind, value = found
        if kind == "secret":
            code = self._key.fingerprint(value) if self._key and value else ""
            if self._field == "arguments":  # the one place where a handle belongs
                self.fingerprints[code or MASKED_SECRET] = None
            return mark(kind, code)
        if kind is None or self.secrets_only or (kind == "email" and value and value in self._kept):
            return None
        self.paths[path] = None
        identifier = Identifier(kind, value)
        if code := self._known.get(identifier, ""):
            self.used[identifier] = code
        elif value and len(self.unknown) < MAX_NEW_IDENTIFIERS:
            self.unknown.add(identifier)
        return mark(kind, code)


def _is_id(name: str, value: object) -> bool:
    return isinstance(value, str) and _ID_FORMS[name].fullmatch(value) is not None


def _command(first_items: list[Any], flag: str) -> str:
    """Enough of a list of command-line words for the rules to know what the next one is."""
    words = [word[-32:] for word in (*first_items, flag) if isinstance(word, str)]
    return (
        " ".join(
            word for word in words if re.fullmatch(r"[\w./-]+", word) and (word[0] != "-" or word == flag)
        )
        + " "
    )


def _withheld(value: Any) -> Any:
    if isinstance(value, dict):
        return {"$withheld": WITHHELD}
    return [WITHHELD] if isinstance(value, list) else WITHHELD
