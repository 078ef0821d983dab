"""Carries an intent's id from the hook before a tool to the hook after it.

An open call is an empty file named `STARTED_NS.CALL_HASH.INPUT_HASH.INTENT_ID.v1`. Whoever deletes it has
the call, so parallel hooks need no lock, and one that is killed leaves nothing half done.
"""

import hashlib
import json
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from sealtrail.integrations.claude_code.hook_input import ToolHook

MAX_OPEN_CALLS = 10_000
MAX_AGE_NS = 7 * 86_400 * 10**9  # a permission prompt may wait over a holiday
_NAME = re.compile(r"\d{20}\.\w+\.\w+\.[\w-]+\.v1")


class OpenCall(NamedTuple):
    intent_id: str
    started_ns: int
    same_input: bool


class OpenCalls:
    def __init__(self, folder: Path, owner: object) -> None:
        """`owner` tells apart the deployments and agents that share the folder."""
        self._folder = folder
        self._owner = owner

    def add(self, hook: ToolHook, intent_id: str) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        now_ns = time.time_ns()
        for newer, name in enumerate(self._newest_first(), start=1):
            if newer >= MAX_OPEN_CALLS or _started_ns(name) < now_ns - MAX_AGE_NS:
                self._delete(name)
        (self._folder / f"{now_ns:020}{self._call(hook)}{_hash(hook.tool_input)}.{intent_id}.v1").touch()

    def take(self, hook: ToolHook) -> OpenCall | None:
        """Take the newest call with this id and input. If another hook changed the input, go by id alone."""
        call, given = self._call(hook), _hash(hook.tool_input)
        with_id = [name for name in self._newest_first() if call in name]
        with_input = [name for name in with_id if call + given in name]
        for name in with_input or (with_id if hook.tool_use_id and len(with_id) == 1 else ()):
            if self._delete(name):
                return OpenCall(name.split(".")[3], _started_ns(name), bool(with_input))
        return None

    def _call(self, hook: ToolHook) -> str:
        return f".{_hash([self._owner, hook.session_id, hook.tool_name, hook.tool_use_id])}."

    def _newest_first(self) -> list[str]:
        try:
            return sorted(filter(_NAME.fullmatch, os.listdir(self._folder)), reverse=True)
        except OSError:
            return []

    def _delete(self, name: str) -> bool:
        try:
            (self._folder / name).unlink()
        except OSError:
            return False
        return True


def _started_ns(name: str) -> int:
    return int(name.partition(".")[0])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
