"""Finds the command that a program such as `xargs`, `env` or `timeout` is told to run."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from sealtrail.guard.programs import Argument, Origin

SHELLS = ("bash", "sh", "dash", "zsh")
_FED = Argument("{}", Origin.FED)
_UNKNOWN = Argument("", Origin.UNKNOWN)


class _Syntax(NamedTuple):
    flags: str = "--"  # a pattern for the options that stand alone
    with_value: tuple[str, ...] = ()
    operands: int = 0  # before the command


_LAUNCHERS = {
    **dict.fromkeys(("nohup", "setsid", "sudo", "doas", "exec", "builtin", "command"), _Syntax()),
    "env": _Syntax("-i", ("-u",)),
    "nice": _Syntax(r"-n?\d+", ("-n",)),
    "stdbuf": _Syntax(r"-[ioe]\w+"),
    "time": _Syntax("-p"),
    "timeout": _Syntax(r"--foreground|--preserve-status|--(?:signal|kill-after)=\w+", ("-s", "-k"), 1),
    "xargs": _Syntax(r"-[0rt]+|-[nPL]\d+|-I.+|--null|--no-run-if-empty", ("-n", "-P", "-L", "-d", "-I")),
}


def launched_by(command: Sequence[Argument]) -> tuple[list[Argument], list[list[Argument]]]:
    """The program's own words, and the commands that it runs. One that cannot be found is an unknown word."""
    program = os.path.basename(command[0].text)
    if program in ("find", "gfind"):
        return _run_by_find(command)
    if program not in _LAUNCHERS or [word.text for word in command[:2]] == ["command", "-v"]:
        return list(command), []
    syntax, end, placeholder = _LAUNCHERS[program], 1, ""
    while end < len(command) and (option := command[end].text).startswith("-"):
        if option not in syntax.with_value and not re.fullmatch(syntax.flags, option):
            return list(command), [[_UNKNOWN]]
        end += 2 if option in syntax.with_value else 1
        if option.startswith("-I") and end <= len(command):
            placeholder = option[2:] or command[end - 1].text
    own, inner = list(command[: end + syntax.operands]), list(command[end + syntax.operands :])
    if any(word.origin is not Origin.TYPED for word in own):
        return own, [[_UNKNOWN]]
    if program == "xargs" and inner:
        inner = [*(_FED if placeholder and placeholder in word.text else word for word in inner), _FED]
    return own, [inner] if inner else []


def _run_by_find(command: Sequence[Argument]) -> tuple[list[Argument], list[list[Argument]]]:
    own, launched, words = list[Argument](), list[list[Argument]](), iter(command)
    for word in words:
        own.append(word)
        if word.text in ("-exec", "-execdir", "-ok", "-okdir"):
            launched.append(inner := list[Argument]())
            for one in words:
                if one.text == ";" or (one.text == "+" and inner[-1:] == [_FED]):
                    break
                inner.append(_FED if "{}" in one.text else one)
            if word.text.endswith("dir") or not inner:  # it runs in folders that only `find` knows
                inner.append(_UNKNOWN)
    return own, launched
