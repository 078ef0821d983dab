"""The policy's sealed versions, and where each was in force."""

import logging
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec

from sealtrail.base.files import format_version
from sealtrail.detect.activations import (
    FORMAT_VERSION,
    POLICY_ACTION,
    TERMS_ACTION,
    PolicyActivation,
    PolicyActivations,
    Version,
)
from sealtrail.errors import ConfigError
from sealtrail.policy.load import parse_policy
from sealtrail.policy.model import Policy
from sealtrail.reader.archive import Archive
from sealtrail.reader.events import read_events
from sealtrail.rules.processor import Record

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
    def __init__(self, archive: Archive) -> None:
        self.policies: dict[str, Policy] = {}
        self._terms: dict[tuple[str, int | None], set[PolicyActivation]] = defaultdict(set)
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
        return {term.policy_sha256 for key, terms in self._terms.items() if key[0] == rule for term in terms}

    def of_partition(self, rule: str, partition: int, topic_id: str) -> Schedule:
        terms = self._terms[rule, partition]
        return self._schedule(term for term in terms if term.topic_id == topic_id)

    def of_judge(self) -> Schedule:
        return self._schedule(self._terms["rejections", None])

    def _schedule(self, terms: Iterable[PolicyActivation]) -> Schedule:
        in_order = sorted(terms, key=lambda term: (term.number, term.start, term.policy_sha256))
        return Schedule((term.start, self.policies.get(term.policy_sha256)) for term in in_order)

    def _add(self, action: str | None, details: str) -> None:
        if action == POLICY_ACTION:
            version = msgspec.json.decode(details, type=Version)
            if version.sha256 not in self.policies:
                if (policy := parse_policy(version.text)).sha256 != version.sha256:
                    raise ConfigError("its text does not match its hash.")
                self.policies[policy.sha256] = policy
        elif action == TERMS_ACTION:
            if format_version(details) > FORMAT_VERSION:
                raise ConfigError("a newer sealtrail wrote it.", fix="Upgrade this one.")
            begun = msgspec.json.decode(details, type=PolicyActivations)
            for term in begun.terms:
                self._terms[begun.rule, term.partition].add(term)
