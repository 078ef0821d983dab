"""The policy's [approvals] tables: which calls need a human's approval, and whose."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from sealtrail.errors import FormatError
from sealtrail.events.content import MAX_QUORUM
from sealtrail.policy.arguments import commands_in, parts_of
from sealtrail.policy.conditions import Condition, is_hidden
from sealtrail.policy.model import AgentKeys, ApprovalRule, Names, Pattern, Patterns, Policy
from sealtrail.policy.passkeys import parse_reviewer_key
from sealtrail.policy.validate import PolicyError, are_tables, convert, refuse_unknown_keys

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
    when: Annotated[tuple[Condition, ...], Meta(min_length=1, max_length=64)] = ()
    quorum: Annotated[int, Meta(ge=1, le=MAX_QUORUM)] = 1
    reversible: bool | None = None
    after_flag: bool = False
    summary: Annotated[str, Meta(max_length=300)] = ""


class Marking(NamedTuple):
    """What a recorded call shows of the rule that applies to it."""

    sure: ApprovalRule | None  # the first that certainly marks it
    possible: list[ApprovalRule]  # those before that one which hidden arguments may have met


def rule_for(
    policy: Policy,
    agent_id: str,
    tool_name: str,
    arguments: Any,
    record: Callable[[Any], Any] | None = None,
    *,
    flagged: bool = False,
) -> ApprovalRule | None:
    """The first rule that requires an approval for a call with these raw arguments.

    `record` turns them into the JSON that will be recorded. An object may leave a member out of that, and
    the guard must not spare a call which `verify` would then report.
    """
    for rule in _rules_naming(policy, agent_id, tool_name, arguments):
        if rule.after_flag and not flagged:
            continue
        if not rule.conditions or any(one.holds(arguments) for one in rule.conditions):
            return rule
        plain = record(arguments) if record else None
        if record and any(one.holds(plain, recorded=True) for one in rule.conditions):
            return rule
    return None


def marking_of(
    policy: Policy,
    agent_id: str,
    tool_name: str,
    arguments: Any,
    *,
    gone: bool = False,
    flagged: bool | None = False,
) -> Marking:
    """For recorded arguments, which may be redacted, hashed, cut or altogether `gone`.

    `flagged` is None if the record no longer shows whether the call came after a flag.
    """
    gone = gone or is_hidden(arguments)
    possible: list[ApprovalRule] = []
    named = list(_rules_naming(policy, agent_id, tool_name, arguments))
    for rule in policy.approvals:
        if rule.after_flag and flagged is False:
            continue
        is_named = rule in named
        may_be_named = rule.commands and agent_id in rule.agents and not is_named
        if is_named or (may_be_named and (gone or _has_hashed_command(policy, tool_name, arguments))):
            answers = [None if gone else one.holds(arguments, recorded=True) for one in rule.conditions]
            if is_named and (not answers or any(answers)) and (flagged or not rule.after_flag):
                return Marking(rule, possible)
            if set(answers) != {False}:
                possible.append(rule)
    return Marking(None, possible)


def _has_hashed_command(policy: Policy, tool_name: str, arguments: Any) -> bool:
    commands = commands_in(arguments, policy.guard.arguments_of(tool_name).commands)
    return any(isinstance(part, str) and part.startswith("[hashed: ") for part in parts_of(list(commands)))


def may_mark(policy: Policy, agent_id: str, tool_name: str) -> bool:
    """Whether some arguments would make this call need an approval."""
    return any(
        (rule.commands or tool_name in rule.tools) and agent_id in rule.agents for rule in policy.approvals
    )


def _rules_naming(policy: Policy, agent_id: str, tool_name: str, arguments: Any) -> Iterator[ApprovalRule]:
    """The rules that name the call's tool or one of its commands, whatever their conditions."""
    commands: list[list[str]] | None = None
    for rule in policy.approvals:
        if agent_id not in rule.agents:
            continue
        if tool_name in rule.tools:
            yield rule
            continue
        if rule.commands and commands is None:
            commands = list(_commands(arguments, policy.guard.arguments_of(tool_name).commands))
        if any(_contains_command(words, marked) for marked in rule.commands for words in commands or ()):
            yield rule


def marks_command(rule: ApprovalRule, arguments: Any, names: Names) -> bool:
    """Whether the rule names a command in these arguments."""
    commands = _commands(arguments, names)
    return any(_contains_command(words, marked) for words in commands for marked in rule.commands)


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
    if not are_tables(tables):
        raise PolicyError(
            'write each rule as [approvals.NAME] with tools = ["..."] and reviewers = ["..."].', "approvals"
        )
    agents_keys = {key.raw for signer in signers for key in signer.keys}
    rules = [_rule(name, table, agents_keys) for name, table in tables.items()]
    # The first rule that marks a call applies, and "above 100" must not hide a stricter "above 1,000".
    return tuple(sorted(rules, key=lambda rule: -rule.quorum))


def _rule(name: str, table: dict[str, Any], agents_keys: Collection[bytes]) -> ApprovalRule:
    place = ("approvals", name)
    if isinstance(when := table.get("when"), dict):
        table = table | {"when": (when := [when])}
    for index, given in enumerate(when if isinstance(when, list) else [] if when is None else [when]):
        if not isinstance(given, dict):
            raise PolicyError(
                'write conditions like when = [{ argument = "amount", above = 100 }].', *place, "when"
            )
        refuse_unknown_keys(given, Condition.__struct_fields__, (*place, "when", index))
    rule = convert(table, _RuleTable, *place)
    for index, condition in enumerate(rule.when):
        if mistake := condition.mistake():
            raise PolicyError(mistake, *place, "when", index)
    if not rule.tools and not rule.commands:
        raise PolicyError(f"[approvals.{name}] marks nothing. Give it `tools` or `commands`.", *place)
    for index, command in enumerate(rule.commands):
        if not _words(command) or any(mark in command for mark in "*?"):
            problem = f"`{command}` is not a command's words. Write them out, with no pattern."
            raise PolicyError(problem, *place, "commands", index)
    keys = []
    for index, line in enumerate(rule.reviewers):
        try:
            keys.append(parse_reviewer_key(line))
        except FormatError as error:
            raise PolicyError(f"a reviewer's key is wrong: {error}.", *place, "reviewers", index) from None
        if keys[-1].raw in agents_keys:
            problem = f"the key {keys[-1].name} signs for agents too. Give the reviewer a key of their own."
            raise PolicyError(problem, *place, "reviewers", index)
    if rule.quorum > min(len({key.name.lower() for key in keys}), len({key.raw for key in keys})):
        problem = f"`quorum` asks for {rule.quorum} reviewers. List that many, each with a name and a key."
        raise PolicyError(problem, *place, "quorum")
    return ApprovalRule(
        name,
        Patterns(rule.agents or ["*"]),
        Patterns(rule.tools),
        [_words(command) for command in rule.commands],
        tuple(keys),
        rule.expires_seconds,
        Names(rule.attachment_arguments),
        rule.when,
        rule.quorum,
        rule.reversible,
        rule.after_flag,
        rule.summary,
    )
