"""The policy's [privacy] table: the personal and exempt fields, and the content that is locked or hashed."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sealtrail.errors import ConfigError
from sealtrail.policy.model import MAX_PATTERN_CHARS, Patterns
from sealtrail.policy.validate import inside
from sealtrail.settings.load import suggestion

MAX_FIELDS = 500  # in each list
_NAME = re.compile(r"(?=.*[^\W_])[\w -]{1,100}")


class PrivacyRules(NamedTuple):
    personal_fields: tuple[str, ...] = ()
    exempt_fields: tuple[str, ...] = ()
    locked_tools: tuple[str, ...] = ()
    hashed_tools: tuple[str, ...] = ()
    hashed_fields: tuple[str, ...] = ()


class ContentRules:
    """Which content stays in the chain, and of which only a hash is kept."""

    def __init__(self, rules: PrivacyRules) -> None:
        self._locked_tools = Patterns(rules.locked_tools)
        self._hashed_tools = Patterns(rules.hashed_tools)
        self.hashed_fields = frozenset(name.casefold() for name in rules.hashed_fields)
        self.hashes = bool(rules.hashed_tools or rules.hashed_fields)

    def locks(self, event: Mapping[str, Any]) -> bool:
        return "arguments" in event and str(event.get("tool_name")) in self._locked_tools

    def hashes_tool(self, event: Mapping[str, Any]) -> bool:
        return "tool_name" in event and str(event["tool_name"]) in self._hashed_tools


NO_RULES = ContentRules(PrivacyRules())


@inside("privacy")
def privacy_rules(table: Any) -> PrivacyRules:
    if not isinstance(table, dict):
        raise ConfigError('[privacy] is a table of lists. Write personal_fields = ["diagnosis"] under it.')
    for key in table:
        if key not in PrivacyRules._fields:
            raise ConfigError(f"[privacy] has no `{key}`. {suggestion(key, PrivacyRules._fields)}")
    rules = PrivacyRules(*(_names(key, table.get(key, [])) for key in PrivacyRules._fields))
    if both := set(rules.personal_fields) & set(rules.exempt_fields):
        raise ConfigError(
            f"`{min(both)}` in [privacy] is both personal and exempt.", fix="Remove it from one list."
        )
    return rules


def _names(key: str, names: Any) -> tuple[str, ...]:
    of_tools = key.endswith("_tools")
    example, what = ("pay_*", "tools") if of_tools else ("customer_id", "fields")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f'`{key}` in [privacy] takes a list of names. Write {key} = ["{example}"].')
    if len(names) > MAX_FIELDS:
        raise ConfigError(f"`{key}` in [privacy] names more than {MAX_FIELDS} {what}.", fix="Name fewer.")
    for name in names:
        if of_tools and not 0 < len(name.strip()) <= MAX_PATTERN_CHARS:
            raise ConfigError(f"A pattern of `{key}` in [privacy] is empty or too long.", fix="Correct it.")
        if not of_tools and not _NAME.fullmatch(name):
            raise ConfigError(
                f"`{name}` in [privacy] is not a field's name.",
                fix="Write the name alone, with no path or pattern: it is found at any depth.",
            )
    return tuple(names)
