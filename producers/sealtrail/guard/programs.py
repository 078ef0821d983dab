"""What well-known programs do with their words. Of any other, the guard assumes that it may write each."""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from sealtrail.guard.workspace import Use


class Origin(Enum):
    TYPED = auto()
    WILDCARD = auto()
    FED = auto()  # by `xargs` or `find -exec`
    UNKNOWN = auto()  # until the command runs


class Argument(NamedTuple):
    text: str
    origin: Origin = Origin.TYPED


# No option makes one of these write a file or run a program.
ONLY_READ = frozenset(
    {
        *("cat", "head", "tail", "grep", "egrep", "fgrep", "wc", "ls", "stat", "du", "diff", "cmp", "cut"),
        *("nl", "echo", "tr", "basename", "dirname", "realpath", "readlink", "md5sum", "sha256sum", "jq"),
    }
)
# These write, delete or run, so no pattern stands for them.
FIND_ACTIONS = frozenset(
    {"-delete", "-exec", "-execdir", "-ok", "-okdir", "-fls", "-fprint", "-fprint0", "-fprintf"}
)
_REMOVE = frozenset({"rm", "rmdir", "mv", "shred", "unlink", "chmod", "chown", "chgrp", "git rm", "git mv"})
_COPY = frozenset({"cp", "ln", "install", "rsync", "tar", "unzip"})
# The operands of an interpreter are its input. What it does then is beyond the guard anyway.
_READ = ONLY_READ | {
    *("test", "[", "rg", "source", ".", "python", "python3", "pytest", "mypy", "node", "bash", "sh"),
    *("git add", "git status", "git blame", "git ls-files", "git check-ignore", "git commit"),
}
_READ_UNLESS = {
    **dict.fromkeys(("git diff", "git log", "git show"), re.compile("--ou")),
    "find": re.compile("|".join(FIND_ACTIONS)),
    "sed": re.compile(r"--i|-\w*[iI]"),
    "sort": re.compile(r"--o|-\w*o"),
    "tree": re.compile(r"-\w*o"),
}
# With only such options, these open no file.
_LOOK = {
    **dict.fromkeys(("ls", "stat", "test", "[", "git check-ignore"), re.compile(r"-[A-Za-z0-9]+")),
    "du": re.compile(r"-[achkms]+"),
}
_ALL_TEXT = frozenset({"echo", "printf", "tr"})
# The first operand is a pattern or a script, provided that every option is one of these.
_GREP_FLAGS = (
    r"-[rRnilLvwxcoEFPhHsqIS]*(?:[ABCm][0-9]*)?|--(?:include|exclude|exclude-dir|color|glob|type)=.*"
)
_TEXT_FIRST = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "git grep"), re.compile(_GREP_FLAGS)),
    "rg": re.compile(r"-[nilvwxcoFPHsqSU]*(?:[ABCm][0-9]*)?|--(?:color|glob|type)=.*"),
    "sed": re.compile(r"-[nEr]*i?"),
    "awk": re.compile(r"-F.+"),
    "jq": re.compile(r"-[rcseS]+"),
}
_TAKE_E = frozenset({"grep", "egrep", "fgrep", "git grep", "rg", "sed"})
_TEXT_AFTER = {
    "find": {"-name", "-iname", "-path", "-ipath", "-regex"},
    "git commit": {"-m", "-am", "--message"},
    "git log": {"--grep", "-S"},
    "cut": {"-d"},
    "pytest": {"-k"},
    **dict.fromkeys(("python", "python3"), frozenset({"-c"})),
    "node": {"-e"},
}
_EXCLUSION = re.compile(r"--(?:exclude|exclude-dir|ignore)=")


def uses_of(words: Sequence[str]) -> list[Use]:
    """What the command may do with each of its words, were that word a path."""
    program = os.path.basename(words[0])
    name, first = (f"git {words[1]}", 2) if program == "git" and words[1:] else (program, 1)
    end = words.index("--") if "--" in words else len(words)
    options = [word for word in words[first:end] if word.startswith("-")]
    operands = [n for n in range(first, len(words)) if n > end or not words[n].startswith("-")]
    reads = name in _READ or (name in _READ_UNLESS and not any(map(_READ_UNLESS[name].match, options)))
    use = Use.REMOVE if name in _REMOVE else Use.FILL if name in _COPY else Use.READ if reads else Use.WRITE
    if name in _LOOK and all(map(_LOOK[name].fullmatch, options)):
        use = Use.LOOK
    uses = [Use.TEXT if name in _ALL_TEXT else use] * len(words)
    for n in range(first, end):
        if words[n - 1] in _TEXT_AFTER.get(name, ()) or _EXCLUSION.match(words[n]):
            uses[n] = Use.TEXT
    if name in _TEXT_FIRST:
        for n in _patterns_among(words, operands, options, name):
            uses[n] = Use.TEXT
    if name == "cp" and all(re.fullmatch("-[rRapvfn]+", option) for option in options):
        for n in operands[:-1]:
            uses[n] = Use.READ
    if name == "mv" and not options and len(operands) > 1:  # what is in the last one stays there
        uses[operands[-1]] = Use.FILL
    return uses


def _patterns_among(words: Sequence[str], operands: list[int], options: list[str], name: str) -> list[int]:
    """The operands that follow `-e`, or else the first. With an unfamiliar option, nobody can tell."""
    if not all(_TEXT_FIRST[name].fullmatch(one) or (one == "-e" and name in _TAKE_E) for one in options):
        return []
    if "-e" not in options:
        return [n for n in operands if not re.fullmatch(r"-\w*[ABCm]", words[n - 1])][:1]
    end = words.index("--") if "--" in words else len(words)
    after = [n for n in operands if n < end and words[n - 1] == "-e"]
    return [n for n in after if not re.fullmatch(r"-e|-\w*[ABCm]", words[n - 2])]  # there, `-e` is a value
