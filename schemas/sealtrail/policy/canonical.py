"""RFC 8785 JSON of a call's values. What JSON cannot hold exactly is tagged or refused, never guessed at."""

import hashlib
import math
from collections.abc import Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import rfc8785

from sealtrail.errors import FormatError
from sealtrail.policy.arguments import SEQUENCES, members_of

_MAX_EXACT = 2**53 - 1


def canonical(value: Any) -> bytes:
    try:
        return rfc8785.dumps(_plain(value))
    except (rfc8785.CanonicalizationError, UnicodeError, RecursionError):
        raise FormatError("a text is not valid Unicode, or a value is nested too deeply") from None


def _plain(value: Any) -> Any:
    match value:
        case Enum():
            return _plain(value.value)
        case None | bool() | str():
            return value
        case int():
            return value if abs(value) <= _MAX_EXACT else {"$integer": str(Decimal(value))}
        case float():
            return value if math.isfinite(value) else {"$float": str(value)}
        case bytes() | bytearray() | memoryview():
            return {"$sha256": hashlib.sha256(value).hexdigest()}
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID() | PurePath() | timedelta():
            return str(value)
    if (members := members_of(value)) is not None:
        if not all(isinstance(name, str) for name in members):
            raise FormatError("a mapping has a key that is not text")
        # A further `$` keeps a caller's own key from passing for a tag.
        return {("$" + name if name[:1] == "$" else name): _plain(item) for name, item in members.items()}
    if isinstance(value, SEQUENCES):
        items = [_plain(item) for item in value]
        return sorted(items, key=rfc8785.dumps) if isinstance(value, Set) else items
    raise FormatError(f"a value of the type {type(value).__name__} is not plain data")
