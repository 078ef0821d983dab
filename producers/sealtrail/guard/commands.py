"""Judges one simple command by its words: its program, its options, its operands and its paths."""

import fnmatch
import os
import re
import shlex
import string
from collections.abc import Iterator, Sequence
from typing import Any

from sealtrail.errors import RefusedError
from sealtrail.guard.programs import FIND_ACTIONS, Argument, Origin, uses_of
from sealtrail.guard.workspace import Use, Workspace
from sealtrail.policy.command_sets import PRINTING_SED
from sealtrail.policy.model import CommandRule, GuardLimits

MAX_COMMAND_CHARS = 32_768
MAX_CLUSTER_CHARS = 256  # of a word such as -la or -ofile
MAX_SHOWN_PROGRAM_CHARS = 40
_MAX_LISTED = 80  # names in one refusal

# No group is possessive: before Python 3.11.5, such a group can end at the wrong place.
_PLAIN = re.compile(
    r"""(?: [\w@%+:,./ \t-]++
          | (?<=[^ \t])= | (?<=\w)[~^]       # either would be expanded at a word's start
          | '[^'\0]*+'
          | "(?:[^"$`\\\0]++|\\[^$`\n\0])*"
        )*""",
    re.VERBOSE,
)
_NAMES_OF_MARKS = {"\n": "a line break", "\r": "a line break", "`": "a backtick", "\0": "a NUL character"}
_ASSIGNMENT = re.compile(r"\w+=")
_WEB_ADDRESS = re.compile(r"(?:--?[\w-]+=)?https?://")
_STREAMS = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_SED_LINE = r"(?:[0-9]+|\$|/(?:[^/\\\[\n]|\\[^\n]|\[[\w ^-]*\w\])*/)"
_SED_PRINT = rf"{_SED_LINE}(?:,(?:{_SED_LINE}|\+[0-9]+))?p"
_SED_PRINTS = re.compile(rf"{_SED_PRINT}(?:; ?{_SED_PRINT})*")
_ANY = CommandRule(options=("*",))


def plain_words(parts: Sequence[object]) -> list[Argument]:
    """Each part is a list of words, or text that every POSIX shell reads as plain words."""
    words = [word for part in parts for word in _words(part)]
    if words and _ASSIGNMENT.match(words[0]):
        raise RefusedError("the command sets a variable. Run it without.")
    return [Argument(word) for word in words]


def check_length(words: Sequence[str]) -> None:
    if sum(map(len, words)) + len(words) > MAX_COMMAND_CHARS:
        raise RefusedError(f"the command is longer than {MAX_COMMAND_CHARS:,} characters.")


def rule_of(command: Sequence[Argument], limits: GuardLimits) -> tuple[list[str], CommandRule]:
    """The longest key of the role's `commands` that the command starts with, and its rule."""
    if isinstance(limits.commands, str):
        if command:
            return [command[0].text], _ANY
        raise RefusedError("the command is empty.")
    key, words, longest = "", "", max(map(len, limits.commands), default=0)
    for word in command:
        if word.origin is not Origin.TYPED or not word.text or " " in word.text or len(words) > longest:
            break
        words = f"{words} {word.text}" if words else word.text
        key = words if words in limits.commands else key
    if not key:
        program = command[0].text if command and limits.compound_commands else ""
        which = f"this `{program[:MAX_SHOWN_PROGRAM_CHARS]}`" if program else "this"
        allowed = [one for one in limits.commands if one.split()[0] == program] or [*limits.commands]
        if len(allowed) > _MAX_LISTED:
            allowed = [*dict.fromkeys(one.split()[0] for one in allowed)]
        raise RefusedError(f"{which} command is not allowed. Allowed commands: {_listed(allowed)}.")
    rule = limits.commands[key]
    return key.split(), rule if isinstance(rule, CommandRule) else CommandRule(tuple(rule))


def check_command(command: Sequence[Argument], limits: GuardLimits, workspace: Workspace) -> list[Use]:
    """Returns what it may do with each of its words."""
    key, rule = rule_of(command, limits)
    name, program = " ".join(key), os.path.basename(key[0])
    workspace.check("the command's working directory", ".")
    if rule is PRINTING_SED and not _only_prints(command[1:]):
        raise RefusedError(
            "`sed` may only print lines, as in `sed -n '10,20p' FILE`. Edit with another tool."
        )
    uses, options_ended = uses_of([word.text for word in command]), False
    for number, word in list(enumerate(command, 1))[len(key) :]:
        text, use = word.text, uses[number - 1]
        subject = f"word {number} of " + (f"`{name}`" if limits.compound_commands else "the command")
        if word.origin is Origin.WILDCARD:  # what it matches has no number in the command as it was typed
            subject = f"what a wildcard of `{name}` matches"
        is_operand = options_ended or not text.startswith("-")
        options_ended = options_ended or text == "--"
        if rule.operands is not None and is_operand and not _is_allowed_operand(word, rule.operands):
            raise RefusedError(
                f"word {number} is an operand that `{name}` may not have. "
                f"Spell it out, to fit these patterns: {_listed(rule.operands)}."
            )
        if word.origin in (Origin.FED, Origin.UNKNOWN):
            continue
        if program in ("find", "gfind") and (action := text.partition("=")[0]) in FIND_ACTIONS:
            if action not in rule.options and not (rule is _ANY and workspace.sandboxed):
                raise RefusedError(
                    f"word {number} makes `{name}` write files or run a program. Leave it out."
                )
        elif text.startswith("-") and not _is_allowed_option(text, rule.options, limits.compound_commands):
            refused = [option[1:] for option in rule.options if option.startswith("!")]
            cure = f"Allowed options, spelled in full: {_listed(rule.options)}."
            if refused and "*" in rule.options:
                cure = f"It may have any but {_listed(refused)}."
            raise RefusedError(f"word {number} is an option that `{name}` may not have. {cure}")
        if word.origin is Origin.WILDCARD:
            if not workspace.sandboxed:  # there, protected files are out of reach whatever matches
                may_be_last = uses[-1] if command[-1].origin is Origin.WILDCARD else use
                check_word(subject, text, max(use, may_be_last) or Use.READ, workspace)
        elif not limits.compound_commands or not (use is Use.TEXT or (text in _STREAMS and use < Use.FILL)):
            check_word(subject, text, use, workspace)
    if uses[-1] is Use.FILL:  # as in `cp a/name folder`
        for word in command[len(key) : -1]:
            if not word.text.startswith("-") and (base := os.path.basename(word.text)) not in ("", ".", ".."):
                made = os.path.join(command[-1].text, base)
                workspace.check(f"the copy that `{name}` makes", made, Use.FILL)
    return uses


def check_word(subject: str, word: str, use: Use, workspace: Workspace) -> None:
    if _WEB_ADDRESS.match(word) and not workspace.has(word.partition("//")[0]):
        use = Use.TEXT
    for path in filter(None, dict.fromkeys(_possible_paths(word))):
        workspace.check(subject, path, use if path == word else min(use, Use.FILL))


def check_redirect(target: str, use: Use, workspace: Workspace) -> None:
    if target not in _STREAMS:
        workspace.check("the file of a redirect", target, use)


def _words(part: object) -> list[str]:
    items: Sequence[Any] = part if isinstance(part, list | tuple) else [part]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise RefusedError("the command is neither text nor a list of words.")
    words = [os.fsdecode(item) for item in items]
    check_length(words)
    if items is part:
        return words
    text = words[0].strip(" \t\n")
    plain = _PLAIN.match(text)
    if mark := text[plain.end() if plain else 0 :][:1]:
        what = _NAMES_OF_MARKS.get(mark) or f"`{ascii(mark)[1:-1]}`"
        if mark in "\"'":
            what = "a quote that is left open, or has `$` or a backtick inside"
        raise RefusedError(
            f"the command holds {what}. Give one simple command, with no operator, redirect, variable, "
            "substitution or wildcard, and put special characters in single quotes."
        )
    return shlex.split(text)


def _only_prints(words: Sequence[Argument]) -> bool:
    """A word that is not known yet could be an option that adds a script."""
    is_known = all(word.origin in (Origin.TYPED, Origin.WILDCARD) for word in words)
    scripts = [word for word in words if word.text != "-n"][:1]
    return is_known and any(one.origin is Origin.TYPED and _SED_PRINTS.fullmatch(one.text) for one in scripts)


def _is_allowed_option(word: str, options: Sequence[str], with_numbers: bool) -> bool:
    name = word.partition("=")[0]
    if word in ("-", "--"):
        return True
    if any(_may_spell(name, option[1:]) for option in options if option.startswith("!")):
        return False
    if name.startswith("--"):
        return _fits(name, options)
    if len(word) > MAX_CLUSTER_CHARS:
        return False
    letters = (word[1:].rstrip(string.digits) if with_numbers else "") or word[1:]  # as in -A3
    return _fits(name, options) or all(_fits(f"-{letter}", options) for letter in letters)


def _may_spell(name: str, option: str) -> bool:
    """Abbreviated, or among other letters."""
    if name.startswith("--"):
        return option.startswith(name) or _fits(name, [option])
    return option[1] in name[1:] if len(option) == 2 else _fits(name, [option])


def _is_allowed_operand(word: Argument, patterns: Sequence[str]) -> bool:
    if word.origin is not Origin.TYPED:
        return False
    shortened = os.path.normpath(word.text) if {".", ".."} & {*word.text.split("/")} else word.text
    refused = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    allowed = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"] * len(refused)
    return _fits(shortened, allowed) and not _fits(shortened, refused) and not _fits(word.text, refused)


def _fits(text: str, patterns: Sequence[str]) -> bool:
    return (
        text in patterns or "*" in patterns or any(fnmatch.fnmatchcase(text, pattern) for pattern in patterns)
    )


def _possible_paths(word: str) -> Iterator[str]:
    """Only the program knows which words are paths, so treat each word and its likely parts as one."""
    yield word
    if word.startswith("-") and not word.startswith("--"):  # as in -o../file
        letters = len(word) - len(word[1:].lstrip(string.ascii_letters + string.digits))
        yield from (word[start:] for start in range(2, letters + 1))
    if not _WEB_ADDRESS.match(word):
        yield word.partition("=")[2]
        yield from re.split("[=,@]|:(?!//)", word)


def _listed(names: Sequence[str]) -> str:
    return (", ".join(names[:_MAX_LISTED]) or "none") + (" and more" if names[_MAX_LISTED:] else "")
