"""Works out what bash makes of a word's braces and wildcards, erring towards more matches."""

import fnmatch
import glob
import itertools
import os
import re

from sealtrail.errors import RefusedError
from sealtrail.guard.programs import Argument, Origin
from sealtrail.guard.shell.syntax import Word
from sealtrail.guard.workspace import MAX_PATH_CHARS, Use, Workspace

MAX_ALTERNATIVES = 256  # from the braces of one word
_ESCAPED = re.compile(r"\\(.)", re.S)
_MAY_EXPAND = re.compile(r"[{~*?\[]")
_BRACES = re.compile(r"\{(?:([^{},]*(?:,[^{},]*)+)|(0|[1-9][0-9]{0,3})\.\.([1-9][0-9]{0,3}))\}")
_PLAIN_SET = re.compile(r"\[[!^]?[\w.][\w.-]*\]", re.ASCII)


def expand(word: Word, workspace: Workspace) -> list[Argument]:
    """`workspace` starts in the one folder where the command runs."""
    if not word.known:
        return [Argument(word.source, Origin.UNKNOWN)]
    if not _MAY_EXPAND.search(_masked(word.pattern)):
        return [Argument(unquoted(word.pattern))]
    patterns = _alternatives(word.pattern) if len(word.pattern) <= MAX_PATH_CHARS else []
    if not patterns or any(not one or re.search(r"^~|=(?:.*:)?~", _masked(one)) for one in patterns):
        return [Argument(word.source, Origin.UNKNOWN)]
    return [argument for pattern in patterns for argument in _matches(pattern, workspace)]


def unquoted(pattern: str) -> str:
    return "".join(_ESCAPED.split(pattern)) if "\\" in pattern else pattern


def _masked(pattern: str) -> str:
    """As long as the pattern, with no sign of what was quoted."""
    return _ESCAPED.sub("\0\0", pattern) if "\\" in pattern else pattern


def _alternatives(pattern: str) -> list[str]:
    """Empty if the braces are nested, or give too many."""
    masked, choices, at, count = _masked(pattern), list[list[str]](), 0, 1
    if "{" not in masked or not ("," in masked or ".." in masked):
        return [pattern]
    for braces in _BRACES.finditer(masked):
        if braces[1] is None:
            ends = sorted(map(int, braces.group(2, 3)))
            inner = [str(number) for number in range(ends[0], ends[1] + 1)]
            inner = inner if inner[0] == braces[2] else inner[::-1]
        else:
            commas = [n for n in range(*braces.span()) if masked[n] in "{,}"]
            inner = [pattern[start + 1 : end] for start, end in itertools.pairwise(commas)]
        choices += [[pattern[at : braces.start()]], inner]
        at, count = braces.end(), count * len(inner)
        if count > MAX_ALTERNATIVES:
            return []
    if "{" in _BRACES.sub("", masked):
        return []
    return ["".join(parts) for parts in itertools.product(*choices, [pattern[at:]])]


def _has_wildcard(pattern: str) -> bool:
    masked = _masked(pattern)
    return "*" in masked or "?" in masked or 0 <= masked.find("[") < masked.rfind("]")


def _matches(pattern: str, workspace: Workspace) -> list[Argument]:
    if not _has_wildcard(pattern):
        return [Argument(unquoted(pattern))]
    paths = [""]
    for number, part in enumerate(pattern.split("/")):
        folders = [f"{path}/" for path in paths] if number else paths
        if not _has_wildcard(part):
            paths = [folder + unquoted(part) for folder in folders]
            continue
        fits, paths = _matcher(part).match, []
        for folder in folders:
            workspace.check("a wildcard", folder, Use.TEXT)
            # Before version 5.2, bash lets `.*` match `..` too. And in the C locale, `?` is one byte.
            names = ["..", *workspace.names_in(folder)]
            names = names if part.startswith((".", "\\.")) else [name for name in names if name[0] != "."]
            paths += [folder + name for name in names if fits(name) or fits(_as_bytes(name))]
    found = sorted(filter(workspace.has, paths))
    if any(path.startswith("-") for path in found) and not unquoted(pattern).startswith("-"):
        raise RefusedError("a wildcard matches a file whose name looks like an option. Start it with `./`.")
    # The pattern stays among them, as bash passes it on if nothing matches.
    return [Argument(text, Origin.WILDCARD) for text in (unquoted(pattern), *found)]


def _as_bytes(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode("latin-1")


def _matcher(part: str) -> re.Pattern[str]:
    masked = _masked(part)
    if "[" in _PLAIN_SET.sub("", masked):  # such as [[:alpha:]], which fnmatch does not know
        part = f"{part[: masked.index('[')]}*"
    part = re.sub(r"\\(.)|\[\^", lambda found: glob.escape(found[1]) if found[1] else "[!", part, flags=re.S)
    return re.compile(fnmatch.translate(part))
