"""Compiled rules, as plain data."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from sealtrail.policy.model import EpisodeLimits

KEYWORDS = ""  # the field of a test that searches the whole event


class Test(NamedTuple):
    """One question about one field. A list passes if any of its items does."""

    field: str
    kind: Literal["exists", "equals", "pattern", "network", "number", "field"]
    operand: Any = None


class Logic(NamedTuple):
    operator: Literal["and", "or", "not"]
    parts: tuple["Test | Logic", ...]


Condition = Test | Logic


def tests_in(condition: Condition) -> Iterator[Test]:
    if isinstance(condition, Test):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


def fields_in(condition: Condition) -> set[str]:
    tests = list(tests_in(condition))
    return {test.field for test in tests} | {test.operand[0] for test in tests if test.kind == "field"}


class Heading(Struct, frozen=True, omit_defaults=True):
    """What an alert says about its rule."""

    # A hash of the title and the logic. Editing another rule, or this one's level, leaves it as it is.
    key: str
    title: str
    level: str
    id: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    stops_session: bool = False
    alerts: bool = True  # False for a rule that only feeds correlations


class Detection(NamedTuple):
    """A rule about one event."""

    heading: Heading
    condition: Condition


class Input(Struct, frozen=True):
    """One of the rules that a correlation names, and that rule's fields for the group and the value."""

    key: str
    group_by: tuple[str, ...]
    field: str | None


class Correlation(Struct, frozen=True):
    """A rule about several events. It travels with its hits, so the correlator needs no rule set."""

    heading: Heading
    type: str
    span_ms: int
    operator: str
    threshold: float
    group_by: tuple[str, ...]
    field: str | None
    inputs: tuple[Input, ...]
    # Those of its fields that are content for any of its rules. No hit and no alert may quote their values.
    hidden: tuple[str, ...]
    depth: int = 0  # 0 if it names no other correlation


class ExampleEvent(NamedTuple):
    time_ms: int
    fields: dict[str, Any]  # with JSON fields parsed
    is_recorded: bool  # True for a line from `cat`, which has been through a recorder already


class Example(NamedTuple):
    key: str  # of its rule
    name: str
    should_match: bool
    events: list[ExampleEvent]


@dataclass(frozen=True, eq=False)
class RuleSet:
    files: Mapping[str, str]  # the text of each file that has a part in it, by name
    detections: tuple[Detection, ...] = ()
    correlations: tuple[Correlation, ...] = ()  # each after those that it names
    episodes: EpisodeLimits = EpisodeLimits()  # noqa: RUF009  (it is frozen)

    @cached_property
    def sha256(self) -> str:
        return version_of(self.files, self.episodes)

    @property
    def headings(self) -> list[Heading]:
        return [one.heading for one in self.detections] + [one.heading for one in self.correlations]

    @property
    def memory_ms(self) -> int:
        """How long after an event it can still change an alert."""
        reach: dict[str, int] = {}
        for one in self.correlations:
            reach[one.heading.key] = one.span_ms + max(reach.get(source.key, 0) for source in one.inputs)
        return max(reach.values(), default=0) + 1000 * self.episodes.quiet_seconds


def version_of(files: Mapping[str, str], episodes: EpisodeLimits) -> str:
    return hashlib.sha256(msgspec.json.encode([sorted(files.items()), episodes])).hexdigest()


def key_of(*logic: object) -> str:
    return hashlib.sha256(msgspec.json.encode(logic)).hexdigest()[:16]
