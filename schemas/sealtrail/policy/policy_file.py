"""Notices a new version of the policy file."""

from collections.abc import Callable
from pathlib import Path

from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError
from sealtrail.policy.load import parse_policy
from sealtrail.policy.model import Policy


class PolicyFile:
    """`check` may refuse a well-formed policy, by raising ConfigError."""

    def __init__(self, path: Path, check: Callable[[Policy], None] = lambda _: None) -> None:
        self.path = path
        self._check = check
        self._settled: str | None = None  # None stands for a file that cannot be read
        self._last_seen: str | None = None

    def load(self) -> Policy:
        self._settled = self._last_seen = read_text(self.path, "policy")
        return self._parse(self._settled)

    def poll(self) -> Policy | None:
        """A new version, once two polls in a row have seen it: half a file can be a valid policy.

        Raises ConfigError, once, for each version that is wrong.
        """
        try:
            text, failure = read_text(self.path, "policy"), None
        except ConfigError as error:
            text, failure = None, error
        is_steady, self._last_seen = text == self._last_seen, text
        if not is_steady or text == self._settled:
            return None
        self._settled = text
        if failure:
            raise failure
        return self._parse(text or "")

    def _parse(self, text: str) -> Policy:
        try:
            self._check(policy := parse_policy(text, typed=True))
        except ConfigError as error:
            raise ConfigError(f"The policy {self.path} is wrong: {error}") from None
        return policy
