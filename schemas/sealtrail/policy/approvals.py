"""The policy's [approvals] tables: which calls need a human's approval, and whose."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from sealtrail.chain.keys import parse_public_key
from sealtrail.errors import FormatError
from sealtrail.policy.arguments import commands_in, parts_of
from sealtrail.policy.model import AgentKeys, ApprovalRule, Names, Pattern, Patterns, Policy
from sealtrail.policy.validate import PolicyError, convert

MAX_EXPIRY_SECONDS = 30 * 86_400
_QUOTING = str.maketrans("", "", "\"'\\")
_WORD = re.compile(r"[^\s;&|()`<>=]+")


class _RuleTable(Struct):
    reviewers: Annotated[list[str], Meta(min_length=1)]
    agents: list[Pattern] = []
    tools: list[Pattern] = []
    commands: list[Pattern] = []
    expires_seconds: Annotated[int, Meta(ge=1, le=MAX_EXPIRY_SECONDS)] = 3600
    attachment_arguments: tuple[Pattern, ...] = ("attachment", "attachments")


def rule_for(policy: Policy, agent_id: str, tool_name: str, arguments: Any) -> ApprovalRule | None:
    """The first rule that requires an approval for this call. The arguments may be raw or as sealed."""
    commands: list[list[str]] | None = None
    for rule in policy.approvals:
        if agent_id not in rule.agents:
            continue
        if tool_name in rule.tools:
            return rule
        if rule.commands and commands is None:
            commands = list(_commands(arguments, policy.guard.arguments_of(tool_name).commands))
        if any(_contains_command(words, marked) for marked in rule.commands for words in commands or ()):
            return rule
    return None


def _commands(arguments: Any, names: Names) -> Iterator[list[str]]:
    """Splits more finely than a shell. At worst, a call then waits for an approval that it did not need."""
    for command in commands_in(arguments, names):
        texts = [str(part) for part in parts_of(command) if not isinstance(part, list | tuple)]
        yield _words(" ".join(reversed(texts)))  # parts come last first


def _words(text: str) -> list[str]:
    return _WORD.findall(text.translate(_QUOTING))


def _contains_command(words: list[str], marked: list[str]) -> bool:
    """Marked words must come in order, but options may stand anywhere: `git -C x push` is a `git push`."""
    options = [word for word in words if word.startswith("-")]
    rest = iter(words)
    return all(
        any(_spells(option, wanted) for option in options)
        if wanted.startswith("-")
        else any(word == wanted or word.endswith(f"/{wanted}") for word in rest)
        for wanted in marked
    )


def _spells(option: str, wanted: str) -> bool:
    if option.startswith("--"):
        return len(option) > 2 and wanted.startswith(option)  # perhaps abbreviated
    return not wanted.startswith("--") and set(wanted) <= set(option)  # perhaps among others


def approval_rules(tables: object, signers: Collection[AgentKeys]) -> Sequence[ApprovalRule]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise PolicyError(
            'write each rule as [approvals.NAME] with tools = ["..."] and reviewers = ["..."].', "approvals"
        )
    agents_keys = {key.raw for signer in signers for key in signer.keys}
    return tuple(_rule(name, table, agents_keys) for name, table in tables.items())


def _rule(name: str, table: dict[str, Any], agents_keys: Collection[bytes]) -> ApprovalRule:
    place = ("approvals", name)
    rule = convert(table, _RuleTable, *place)
    if not rule.tools and not rule.commands:
        raise PolicyError(f"[approvals.{name}] marks nothing. Give it `tools` or `commands`.", *place)
    for index, command in enumerate(rule.commands):
        if not _words(command) or any(mark in command for mark in "*?"):
            problem = f"`{command}` is not a command's words. Write them out, with no pattern."
            raise PolicyError(problem, *place, "commands", index)
    keys = []
    for index, line in enumerate(rule.reviewers):
        try:
            keys.append(parse_public_key(line))
        except FormatError as error:
            raise PolicyError(f"a reviewer's key is wrong: {error}.", *place, "reviewers", index) from None
        if keys[-1].raw in agents_keys:
            problem = f"the key {keys[-1].name} signs for agents too. Give the reviewer a key of their own."
            raise PolicyError(problem, *place, "reviewers", index)
    return ApprovalRule(
        name,
        Patterns(rule.agents or ["*"]),
        Patterns(rule.tools),
        [_words(command) for command in rule.commands],
        tuple(keys),
        rule.expires_seconds,
        Names(rule.attachment_arguments),
    )
