"""The policy's [privacy] table: the fields whose values are personal, whatever they look like."""

import re
from typing import Any

from sealtrail.errors import ConfigError
from sealtrail.policy.places import inside
from sealtrail.settings.loading import suggestion

MAX_PERSONAL_FIELDS = 500
_NAME = re.compile(r"(?=.*[^\W_])[\w -]{1,100}")


@inside("privacy")
def personal_fields(table: Any) -> tuple[str, ...]:
    names = table.get("personal_fields", []) if isinstance(table, dict) else None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError('[privacy] takes a list of names. Write personal_fields = ["date_of_birth"].')
    for key in table:
        if key != "personal_fields":
            raise ConfigError(f"[privacy] has no `{key}`. {suggestion(key, ['personal_fields'])}")
    if len(names) > MAX_PERSONAL_FIELDS:
        raise ConfigError(f"[privacy] names more than {MAX_PERSONAL_FIELDS} personal fields. Name fewer.")
    for name in names:
        if not _NAME.fullmatch(name):
            raise ConfigError(
                f"`{name}` in [privacy] is not a field's name. Write the name alone, with no path or "
                "pattern: it is found at any depth."
            )
    return tuple(names)
