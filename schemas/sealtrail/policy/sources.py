"""Where guards and detectors get their policy, and when a new version starts to count."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError
from sealtrail.policy.load import parse_policy
from sealtrail.policy.model import Policy

# An editor may be halfway through saving, and half a file can be a valid policy that allows more.
SETTLE_SECONDS = 1.0
_MAX_LOAD_SECONDS = 5
NO_POLICY = "no_policy"  # the code of the error while a follower has no published policy

Check = Callable[[Policy], None]  # may refuse a version, by raising ConfigError


class _Version(NamedTuple):
    text: str | None  # None if it cannot be read
    outcome: Policy | ConfigError


class PolicySource:
    """A text that may change. A new one is in force once it has settled, and only if it is valid."""

    def __init__(self, name: str, check: Check = lambda _: None) -> None:
        self.in_force: Policy | None = None
        self._name, self._check = name, check
        self._newest: _Version | None = None
        self._settled: _Version | None = None

    def load(self, *, patient: bool = False) -> Policy:
        """The first version. With `patient`, a text that has just changed gets the time to settle."""
        deadline = time.monotonic() + (_MAX_LOAD_SECONDS if patient else 0)
        while (newest := self._look()) is not self._settled and time.monotonic() < deadline:
            time.sleep(SETTLE_SECONDS / 20)
        self._settled, self.in_force = newest, (policy := _valid(newest))
        return policy

    def poll(self) -> Policy | None:
        """Return a new version once it has settled. One that is wrong raises ConfigError, only once."""
        before = self._settled
        self._look()
        return None if self._settled is before or self._settled is None else _valid(self._settled)

    def versions(self) -> tuple[Policy, ...]:
        """The newest version, and while that has not settled also the one in force. A call must pass each.

        So a right is lost at once, and gained only from a whole file. Raises ConfigError while it is wrong.
        """
        newest, in_force = _valid(self._look()), self.in_force
        return (newest,) if in_force is None or in_force is newest else (newest, in_force)

    def known(self) -> set[Policy]:
        """The valid ones of those versions, as they were when last read."""
        found = (self._newest and self._newest.outcome, self.in_force)
        return {policy for policy in found if isinstance(policy, Policy)}

    def _read(self) -> str:
        raise NotImplementedError

    def _unchanged_seconds(self, version: _Version) -> float:
        return math.inf

    def _look(self) -> _Version:
        try:
            text, failure = self._read(), None
        except ConfigError as error:
            text, failure = None, error
        newest, settled = self._newest, self._settled
        if settled and settled.text == text:
            self._newest = settled
            return _Version(None, failure) if failure else settled  # the cause may have changed
        if newest is None or newest.text != text:
            newest = self._newest = _Version(text, failure or self._parse(text or ""))
        if self._unchanged_seconds(newest) >= SETTLE_SECONDS:
            self._settled = newest
            if isinstance(newest.outcome, Policy):
                self.in_force = newest.outcome
        return newest

    def _parse(self, text: str) -> Policy | ConfigError:
        try:
            self._check(policy := parse_policy(text, typed=True))
        except ConfigError as error:
            return ConfigError(f"The {self._name} is wrong: {error.problem}", fix=error.fix)
        return policy


class PolicyFile(PolicySource):
    def __init__(self, path: Path, check: Check = lambda _: None) -> None:
        super().__init__(f"policy {path}", check)
        self.path = path
        self._first_seen: tuple[object, float] = (None, 0)

    def _read(self) -> str:
        return read_text(self.path, "policy")

    def _unchanged_seconds(self, version: _Version) -> float:
        """By the file's own time, or since it was first seen so: a file server's clock may be ahead."""
        try:
            changed_at = max((status := self.path.stat()).st_mtime, status.st_ctime)
        except OSError:
            changed_at = math.inf
        state = (version.text, changed_at)
        if self._first_seen[0] != state:
            self._first_seen = (state, time.monotonic())
        return max(time.time() - changed_at, time.monotonic() - self._first_seen[1])


class PublishedSource(PolicySource):
    """`newest_text` raises ConfigError if there is none. A record arrives whole, so it counts at once."""

    def __init__(self, newest_text: Callable[[], str], check: Check = lambda _: None) -> None:
        super().__init__("published policy", check)
        self._newest_text = newest_text

    def _read(self) -> str:
        return self._newest_text()


def no_policy(cause: str = "", fix: str = "Run `sealtrail policy publish FILE`.") -> ConfigError:
    problem = f"The setting policy.follow is on, and {cause or 'no policy has been published'}."
    return ConfigError(problem, fix=fix, code=NO_POLICY)


def _valid(version: _Version) -> Policy:
    if isinstance(outcome := version.outcome, ConfigError):
        raise ConfigError(outcome.problem, fix=outcome.fix, code=outcome.code)  # anew: tracebacks grow
    return outcome
