"""Judges a command by its words. It allows only what every POSIX shell reads as plain words."""

import os
import re
import shlex
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sealtrail.errors import RefusedError
from sealtrail.guard.workspace import Workspace
from sealtrail.policy.model import Patterns

MAX_COMMAND_CHARS = 32_768
MAX_CLUSTER_CHARS = 256  # of a word such as -la or -ofile
_MAX_LISTED = 50  # names in one refusal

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
# These write, delete or run, so no pattern stands for them.
_FIND_ACTIONS = frozenset(
    {"-delete", "-exec", "-execdir", "-ok", "-okdir", "-fls", "-fprint", "-fprint0", "-fprintf"}
)


def check_command(
    parts: Sequence[object], allowed: Mapping[str, Sequence[str]], workspace: Workspace
) -> None:
    """Each part is a shell's text or a list of words."""
    words = [word for part in parts for word in _words(part)]
    if words and _ASSIGNMENT.match(words[0]):
        raise RefusedError("the command sets a variable. Run it without.")
    fitting = [command for command in allowed if words[: len(command.split())] == command.split()]
    if not fitting:
        raise RefusedError(f"this command is not allowed. Allowed commands: {_listed(list(allowed))}.")
    command = max(fitting, key=lambda one: len(one.split()))
    options = Patterns(allowed[command])
    workspace.check("the command's working directory", ".")
    for number, word in list(enumerate(words, 1))[len(command.split()) :]:
        if word.startswith("-") and not _is_allowed(word, options, os.path.basename(words[0])):
            if _is_find_action(word, os.path.basename(words[0])):
                raise RefusedError(
                    f"word {number} makes `{command}` write files or run a program. Leave it out."
                )
            raise RefusedError(
                f"word {number} is an option that `{command}` may not have. "
                f"Allowed options, spelled in full: {_listed(options.patterns)}."
            )
        for path in _possible_paths(word):
            workspace.check(f"word {number} of the command", path)


def _words(part: object) -> list[str]:
    items: Sequence[Any] = part if isinstance(part, list | tuple) else [part]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise RefusedError("the command is neither text nor a list of words.")
    words = [os.fsdecode(item) for item in items]
    if sum(map(len, words)) + len(words) > MAX_COMMAND_CHARS:
        raise RefusedError(f"the command is longer than {MAX_COMMAND_CHARS:,} characters.")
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


def _is_allowed(word: str, options: Patterns, program: str) -> bool:
    name = word.partition("=")[0]
    if word in ("-", "--"):
        return True
    if _is_find_action(word, program):
        return name in options.patterns
    if name.startswith("--"):
        return name in options
    if len(word) > MAX_CLUSTER_CHARS:
        return False
    return name in options or all(f"-{letter}" in options for letter in word[1:])


def _is_find_action(word: str, program: str) -> bool:
    return program in ("find", "gfind") and word.partition("=")[0] in _FIND_ACTIONS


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
    return ", ".join(names[:_MAX_LISTED]) or "none"
