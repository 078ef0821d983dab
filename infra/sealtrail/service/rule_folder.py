"""Follows the folder of Sigma rules for the detectors."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sealtrail.detect.rule_files import read_rule_files
from sealtrail.errors import ConfigError
from sealtrail.policy.model import EpisodeLimits
from sealtrail.rules.sigma.model import RuleSet


class RuleFolder:
    """As `PolicyFile` is for a policy. A set is taken whole or not at all."""

    _rules: RuleSet  # once it is loaded

    def __init__(self, path: Path, warn: Callable[[str], None], limits: Callable[[], EpisodeLimits]) -> None:
        """The policy's `limits` on episodes are part of the rules' version, so a replay needs no policy."""
        self.path = path
        self._warn, self._limits = warn, limits
        self._settled: dict[str, str] | None = None  # None stands for a folder that cannot be read
        self._last_seen: dict[str, str] | None = None

    def load(self) -> RuleSet:
        self._settled = self._last_seen = read_rule_files(self.path)
        self._rules = replace(self._compile(self._settled), episodes=self._limits())
        return self._rules

    def poll(self) -> RuleSet:
        """The version to run. It takes up new files once two polls agree, since half a file can be valid.

        A version that is wrong raises ConfigError, only once.
        """
        try:
            files, failure = read_rule_files(self.path), None
        except ConfigError as error:
            files, failure = None, error
        is_steady, self._last_seen = files == self._last_seen, files
        if is_steady and files != self._settled:
            self._settled = files
            if failure:
                raise failure
            self._rules = self._compile(files or {})
        if self._rules.episodes != (limits := self._limits()):
            self._rules = replace(self._rules, episodes=limits)
        return self._rules

    def _compile(self, files: dict[str, str]) -> RuleSet:
        from sealtrail.service.rules import compile_rules  # only now is pySigma needed

        rules = compile_rules(files, self.path, self._warn)
        if not rules.headings:
            self._warn(f"No rule runs: no file in {self.path} has one with `product: sealtrail`.")
        return rules
