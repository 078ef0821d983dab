"""Patterns that are compiled when they are first used.

Compiling all the rules takes longer than a hook that records one call may need in all, and most texts need
few of them.
"""

import re
from typing import Any, cast


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Call its methods. It cannot be passed to the functions of `re`."""
    return cast("re.Pattern[str]", _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        """Python asks only for what is missing, so each method comes through here once."""
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)
        return value
