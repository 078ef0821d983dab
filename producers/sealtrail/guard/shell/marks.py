"""Keeps a script from running a marked command without that command's own approval.

A call is marked by its text, since the text is all that an auditor will see. So a script is refused if it
may run a marked command that its text does not show.
"""

import fnmatch
import os
import re
from collections.abc import Sequence

from sealtrail.errors import RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.programs import Argument, Origin
from sealtrail.policy.approvals import marks_command, rule_for
from sealtrail.policy.model import ApprovalRule, Names, Policy

_COMMAND = Names(["command"])


def check_marks(policy: Policy, call: Event, commands: Sequence[Sequence[Argument]]) -> None:
    rules = _command_rules(policy, call)
    if not rules or not commands:
        return
    names = policy.guard.arguments_of(call["tool_name"]).commands
    applied = rule_for(policy, call["agent_id"], call["tool_name"], call.get("arguments"))
    shown = [rule for rule in rules if marks_command(rule, call.get("arguments"), names)]
    first: list[ApprovalRule] = []
    for command in commands:
        spelled = {"command": [word.text for word in command]}
        marking = [
            rule
            for rule in rules
            if marks_command(rule, spelled, _COMMAND) or any(_may_become(command, m) for m in rule.commands)
        ]
        if any(rule not in shown for rule in marking):
            raise RefusedError(
                "this may run a command that needs approval. Spell each command out, "
                "with no variable, wildcard or braces, and no `eval`, `[[`, array, function or `case`."
            )
        first = first or marking
        is_another = applied and applied not in marking and call["tool_name"] not in applied.tools
        if marking and (marking != first or is_another):
            raise RefusedError("these commands need different approvals. Run each in a call of its own.")


def check_split_options(policy: Policy, call: Event, commands: Sequence[Sequence[Argument]]) -> None:
    """`rm -r -f` does what `rm -rf` does, but its text does not have the marked option."""
    names = policy.guard.arguments_of(call["tool_name"]).commands
    for rule in _command_rules(policy, call):
        for words in ([word.text for word in command] for command in commands):
            letters = [word[1:] for word in words if re.fullmatch("-[A-Za-z]+", word)]
            joined = {"command": [*words, "-" + "".join(letters)]}
            is_marked = len(letters) > 1 and marks_command(rule, joined, _COMMAND)
            if is_marked and not marks_command(rule, call.get("arguments"), names):
                raise RefusedError(
                    "this command needs approval. To ask for it, write its short options as one word, "
                    "as in `-rf`."
                )


def _command_rules(policy: Policy, call: Event) -> list[ApprovalRule]:
    return [rule for rule in policy.approvals if rule.commands and call["agent_id"] in rule.agents]


def _may_become(command: Sequence[Argument], marked: Sequence[str]) -> bool:
    program, *rest = command
    if program.origin is not Origin.TYPED:
        return True
    if os.path.basename(program.text) != os.path.basename(marked[0]) or not rest or not marked[1:]:
        return False
    is_subcommand = rest[0].origin is Origin.TYPED and "-" not in (rest[0].text[:1], marked[1][0])
    if is_subcommand and rest[0].text != marked[1]:
        return False
    patterns = [word.text for word in rest if word.origin is Origin.WILDCARD]
    return any(word.origin in (Origin.UNKNOWN, Origin.FED) for word in rest) or any(
        fnmatch.fnmatchcase(wanted, pattern)
        for wanted in marked[1:]
        if wanted[0] != "-"
        for pattern in patterns
    )
