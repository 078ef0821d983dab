"""The policy's [privacy] table: the fields that are always personal, and those that are exempt."""

import re
from typing import Any, NamedTuple

from sealtrail.errors import ConfigError
from sealtrail.policy.validate import inside
from sealtrail.settings.load import suggestion

MAX_FIELDS = 500  # in each list
_NAME = re.compile(r"(?=.*[^\W_])[\w -]{1,100}")


class PrivacyRules(NamedTuple):
    personal_fields: tuple[str, ...] = ()
    exempt_fields: tuple[str, ...] = ()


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
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f'`{key}` in [privacy] takes a list of names. Write {key} = ["customer_id"].')
    if len(names) > MAX_FIELDS:
        raise ConfigError(f"`{key}` in [privacy] names more than {MAX_FIELDS} fields.", fix="Name fewer.")
    for name in names:
        if not _NAME.fullmatch(name):
            raise ConfigError(
                f"`{name}` in [privacy] is not a field's name.",
                fix="Write the name alone, with no path or pattern: it is found at any depth.",
            )
    return tuple(names)
