"""Which version of the policy judged which records.

Detectors announce this on the control topic, which is sealed. A replay reads it back, to judge each record
by the same version.
"""

import logging
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec

from sealtrail.base.files import format_version
from sealtrail.errors import ConfigError
from sealtrail.policy.load import parse_policy
from sealtrail.policy.model import Policy
from sealtrail.reader import Archive, read_events
from sealtrail.rules.processor import Record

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


log = logging.getLogger(__name__)


class Schedule:
    """Which version holds from which offset, or from which bucket."""

    def __init__(self, changes: Iterable[tuple[int, Policy | None]]) -> None:
        self.changes: list[tuple[int, Policy | None]] = []
        for start, policy in changes:
            while self.changes and self.changes[-1][0] >= start:
                self.changes.pop()
            self.changes.append((start, policy))
        self._starts = [start for start, _ in self.changes]

    def split(self, records: list[Record]) -> Iterator[tuple[Policy | None, list[Record]]]:
        """Each run of records, with the version that holds for it."""
        for index, run in groupby(records, lambda record: bisect_right(self._starts, record[0])):
            yield self.changes[index - 1][1] if index else None, list(run)


class History:
    """The versions and activations that an archive holds."""

    def __init__(self, archive: Archive) -> None:
        self.policies: dict[str, Policy] = {}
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

    def of_partition(self, rule: str, partition: int, topic_id: str) -> Schedule:
        activations = self._activations[rule, partition]
        return self._schedule(activation for activation in activations if activation.topic_id == topic_id)

    def of_aggregator(self, rule: str) -> Schedule:
        return self._schedule(self._activations[rule, None])

    def _schedule(self, activations: Iterable[PolicyActivation]) -> Schedule:
        in_order = sorted(
            activations,
            key=lambda activation: (activation.number, activation.start, activation.policy_sha256),
        )
        return Schedule(
            (activation.start, self.policies.get(activation.policy_sha256)) for activation in in_order
        )

    def _add(self, action: str | None, details: str) -> None:
        if action == POLICY_ACTION:
            version = msgspec.json.decode(details, type=PolicyVersion)
            if version.sha256 not in self.policies:
                if (policy := parse_policy(version.text)).sha256 != version.sha256:
                    raise ConfigError("its text does not match its hash.")
                self.policies[policy.sha256] = policy
        elif action == ACTIVATIONS_ACTION:
            if format_version(details) > FORMAT_VERSION:
                raise ConfigError("a newer sealtrail wrote it.", fix="Upgrade this one.")
            announced = msgspec.json.decode(details, type=PolicyActivations)
            for activation in announced.activations:
                self._activations[announced.rule, activation.partition].add(activation)
