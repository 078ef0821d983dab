"""Seals a version of the Sigma rules on the control topic, in parts, and puts it together again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from sealtrail.base.files import format_version
from sealtrail.errors import ConfigError
from sealtrail.policy.model import EpisodeLimits
from sealtrail.rules.sigma.model import RuleSet, key_of, version_of

FORMAT_VERSION = 1
RULES_ACTION = "sigma_rules"  # its details are a RuleSetPart
_PART_CHARS = 40_000  # fits an event's details even if JSON must escape every character


class RuleSetPart(msgspec.Struct, frozen=True):
    sha256: str
    number: int
    files: dict[str, str]  # a long file goes on in the next part
    episodes: EpisodeLimits
    logic: str  # a hash of the compiled rules, which shows if a later release reads the files otherwise
    format: int = FORMAT_VERSION


def split_rule_set(rules: RuleSet) -> Iterator[RuleSetPart]:
    parts: list[dict[str, str]] = [{}]
    room = _PART_CHARS
    for name, text in sorted(rules.files.items()):
        while text:
            if room <= 0:
                parts.append({})
                room = _PART_CHARS
            parts[-1][name], text = text[:room], text[room:]
            room -= len(name) + len(parts[-1][name])
    for number, files in enumerate(parts):
        yield RuleSetPart(rules.sha256, number, files, rules.episodes, _logic_of(rules))


def parse_part(details: str) -> RuleSetPart:
    if format_version(details) > FORMAT_VERSION:
        raise ConfigError("a newer sealtrail wrote it.", fix="Upgrade this one.")
    return msgspec.json.decode(details, type=RuleSetPart)


def join_rule_set(parts: Iterable[RuleSetPart]) -> RuleSet:
    """A part may come more than once, since every detector announces the version that it runs."""
    from sealtrail.rules.sigma.load import load_rules  # only now is pySigma needed

    in_order = sorted({part.number: part for part in parts}.items())
    files: dict[str, str] = {}
    for _, part in in_order:
        for name, text in part.files.items():
            files[name] = files.get(name, "") + text
    first = in_order[0][1]
    if version_of(files, first.episodes) != first.sha256:
        raise ConfigError("its files do not match its hash.")
    rules = replace(load_rules(files).rule_set, files=files, episodes=first.episodes)
    if _logic_of(rules) != first.logic:
        raise ConfigError("this release reads its files otherwise than the one that ran them.")
    return rules


def _logic_of(rules: RuleSet) -> str:
    return key_of(sorted((heading.key, heading.alerts) for heading in rules.headings))
