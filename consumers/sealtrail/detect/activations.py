"""Which version of the policy, or of the Sigma rules, judged which records.

Detectors announce this on the control topic, which is sealed. A replay reads it back, to judge each record
by the same version.
"""

import logging
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Generic, TypeVar

import msgspec

from sealtrail.base.files import format_version
from sealtrail.chain.checkpoint import Log
from sealtrail.detect.rule_versions import RULES_ACTION, RuleSetPart, join_rule_set, parse_part
from sealtrail.errors import ConfigError
from sealtrail.policy.load import parse_policy
from sealtrail.policy.model import EpisodeLimits, Policy
from sealtrail.reader import Archive, read_events
from sealtrail.rules.processor import Record
from sealtrail.rules.sigma.model import RuleSet
from sealtrail.settings.topics import SIGMA

FORMAT_VERSION = 1
POLICY_ACTION = "policy"  # its details are a PolicyVersion
ACTIVATIONS_ACTION = "policy_in_force"  # its details are PolicyActivations


class PolicyVersion(msgspec.Struct, frozen=True):
    sha256: str
    text: str


class PolicyActivation(msgspec.Struct, frozen=True):
    """A version is in force from `start` until that of the activation with the next `number`."""

    partition: int | None  # None: the rule's aggregator, whose `start` is a bucket and not an offset
    topic_id: str
    number: int
    start: int
    policy_sha256: str


class PolicyActivations(msgspec.Struct, frozen=True):
    rule: str
    activations: list[PolicyActivation] = msgspec.field(name="terms")
    format: int = FORMAT_VERSION


V = TypeVar("V", Policy, RuleSet)
log = logging.getLogger(__name__)


class Schedule(Generic[V]):
    """Which version holds from which offset, or from which bucket."""

    def __init__(self, changes: Iterable[tuple[int, V | None]]) -> None:
        self.changes: list[tuple[int, V | None]] = []
        for start, policy in changes:
            while self.changes and self.changes[-1][0] >= start:
                self.changes.pop()
            self.changes.append((start, policy))
        self._starts = [start for start, _ in self.changes]

    def split(self, records: list[Record]) -> Iterator[tuple[V | None, list[Record]]]:
        """Each run of records, with the version that holds for it."""
        for index, run in groupby(records, lambda record: bisect_right(self._starts, record[0])):
            yield self.changes[index - 1][1] if index else None, list(run)


class History:
    """The versions and activations that an archive holds."""

    def __init__(self, archive: Archive) -> None:
        self.policies: dict[str, Policy] = {}
        self._parts: dict[str, list[RuleSetPart]] = defaultdict(list)
        self._rule_sets: dict[str, RuleSet | None] = {}
        self._activations: dict[tuple[str, int | None], set[PolicyActivation]] = defaultdict(set)
        for found in read_events(archive, "control", on_undecodable=lambda bad: log.warning("%s", bad)):
            try:
                self._add(found.event.get("action"), found.event.get("details", ""))
            except (ValueError, RecursionError, ConfigError) as error:
                log.warning(
                    "The policy record at control offset %d is unusable: %s",
                    found.sealed.record.offset,
                    error,
                )

    def versions_of(self, rule: str) -> set[str]:
        return {
            activation.policy_sha256
            for key, activations in self._activations.items()
            if key[0] == rule
            for activation in activations
        }

    @property
    def episode_limits(self) -> set[EpisodeLimits]:
        """Those under which Sigma rules have run."""
        return {part.episodes for parts in self._parts.values() for part in parts}

    def rule_set(self, sha256: str) -> RuleSet | None:
        """It is compiled when it is first needed."""
        if sha256 not in self._rule_sets and sha256 in self._parts:
            self._rule_sets[sha256] = None
            try:
                self._rule_sets[sha256] = join_rule_set(self._parts[sha256])
            except ConfigError as error:
                log.warning("Version %s of the Sigma rules is unusable: %s", sha256[:12], error)
        return self._rule_sets.get(sha256)

    def of_partition(self, rule: str, partition: int, topic_id: str) -> Schedule[Policy]:
        return self._schedule(self._of_log(rule, partition, topic_id), self.policies.get)

    def of_rule_sets(self, log: Log) -> Schedule[RuleSet]:
        return self._schedule(self._of_log(SIGMA, log.partition, log.topic_id), self.rule_set)

    def of_aggregator(self, rule: str) -> Schedule[Policy]:
        return self._schedule(self._activations[rule, None], self.policies.get)

    def _of_log(self, rule: str, partition: int, topic_id: str) -> list[PolicyActivation]:
        return [one for one in self._activations[rule, partition] if one.topic_id == topic_id]

    def _schedule(
        self, activations: Iterable[PolicyActivation], find: Callable[[str], V | None]
    ) -> Schedule[V]:
        in_order = sorted(
            activations,
            key=lambda activation: (activation.number, activation.start, activation.policy_sha256),
        )
        return Schedule((activation.start, find(activation.policy_sha256)) for activation in in_order)

    def _add(self, action: str | None, details: str) -> None:
        if action == POLICY_ACTION:
            version = msgspec.json.decode(details, type=PolicyVersion)
            if version.sha256 not in self.policies:
                if (policy := parse_policy(version.text)).sha256 != version.sha256:
                    raise ConfigError("its text does not match its hash.")
                self.policies[policy.sha256] = policy
        elif action == RULES_ACTION:
            if (part := parse_part(details)) not in self._parts[part.sha256]:
                self._parts[part.sha256].append(part)
        elif action == ACTIVATIONS_ACTION:
            if format_version(details) > FORMAT_VERSION:
                raise ConfigError("a newer sealtrail wrote it.", fix="Upgrade this one.")
            announced = msgspec.json.decode(details, type=PolicyActivations)
            for activation in announced.activations:
                self._activations[announced.rule, activation.partition].add(activation)
