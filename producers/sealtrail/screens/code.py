"""Finds the Python code that a call would write or run, and checks it with ruff's security rules."""

import json
import os
import subprocess
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sealtrail.errors import ConfigError, FormatError
from sealtrail.policy.arguments import parts_of, values_named
from sealtrail.policy.model import Names, Patterns
from sealtrail.policy.screen import Screen
from sealtrail.screens.findings import Finding, not_screened
from sealtrail.screens.hidden import find_hidden

MAX_CODE_CHARS = 1_000_000
_SUFFIXES = (".py", ".pyw")
_WHOLE = Names(("content", "contents", "file_text", "text", "code"))
_SCRIPT = Names(("code", "source", "script", "input", "query"))
_OLD = Names(("old_string", "old_str", "old_text"))
_NEW = Names(("new_string", "new_str", "new_text", "insert_text"))
_PATCH = Names(("diff", "patch"))
# Neither the project's settings nor a comment in the code may turn a rule off: the agent writes both.
_RUFF_OPTIONS = ("--isolated", "--ignore-noqa", "--no-cache", "--exit-zero", "--output-format=json")


class Change(NamedTuple):
    before: str
    after: str
    added: str


def screen_code(
    tool_name: str,
    arguments: Any,
    path_names: Names,
    places: Callable[[str], Iterable[str]],
    screen: Screen,
    deadline: float,
) -> list[Finding]:
    """`places` says where a path leads. Only what the call adds to a file counts."""
    findings: list[Finding] = []
    try:
        for change in _changes(tool_name, arguments, path_names, places, screen):
            findings += find_hidden(change.added)
            found = lint(change.after, screen.ignore_rules, deadline)
            if found and change.before:
                found -= lint(change.before, screen.ignore_rules, deadline, may_be_broken=True)
            if found:
                findings.append(Finding("unsafe_code", f"it breaks ruff's {', '.join(sorted(found))}"))
    except FormatError as error:
        findings.append(not_screened(str(error)))
    except ConfigError as error:
        findings.append(not_screened("ruff does not run", str(error)))
    return findings


def lint(code: str, ignored: Iterable[str], deadline: float, *, may_be_broken: bool = False) -> Counter[str]:
    """How often each rule is broken. ruff's own messages are left out, since some quote a password."""
    if len(code) > MAX_CODE_CHARS:
        raise FormatError(f"it is longer than {MAX_CODE_CHARS:,} characters")
    try:
        from ruff import find_ruff_bin

        command = [find_ruff_bin(), "check", *_RUFF_OPTIONS, "--select=S", "--target-version=py314"]
        command += [*(f"--ignore={rule}" for rule in ignored), "--stdin-filename=screened.py", "-"]
        data, seconds = code.encode(errors="replace"), max(deadline - time.monotonic(), 0)
        done = subprocess.run(command, input=data, capture_output=True, timeout=seconds, env={}, check=True)
    except (ImportError, OSError):
        raise ConfigError(
            "Screening code needs ruff.", fix="Install sealtrail with its [screen] extra."
        ) from None
    except subprocess.TimeoutExpired:
        raise FormatError("ruff took longer than guard.screen_seconds") from None
    except subprocess.CalledProcessError as error:
        raise ConfigError(
            f"ruff exited {error.returncode}.", fix="Check the screen's `ignore_rules`."
        ) from None
    reports = json.loads(done.stdout)
    broken = [report for report in reports if (report["code"] or "").startswith("S")]
    if len(broken) < len(reports) and not may_be_broken:  # ruff applies no rule to code that it cannot parse
        raise FormatError("it is not valid Python")
    return Counter(f"{report['code']} ({report['url'].rpartition('/')[2]})" for report in broken)


def _changes(
    tool_name: str,
    arguments: Any,
    path_names: Names,
    places: Callable[[str], Iterable[str]],
    screen: Screen,
) -> Iterator[Change]:
    if tool_name in Patterns(screen.python_tools):
        yield from (Change("", code, code) for code in _texts(arguments, _SCRIPT))
    for members in parts_of(arguments):
        for name, given in members.items() if isinstance(members, Mapping) else ():
            for _, path in values_named({name: given}, path_names) if name in path_names else ():
                is_path = isinstance(path, str | bytes | os.PathLike)
                files = sorted(places(path := os.fsdecode(path))) if is_path else []
                if any(str(file).lower().endswith(_SUFFIXES) for file in (path, *files)):
                    if _member(members, _PATCH):
                        raise FormatError("it is a patch")
                    yield from (Change("", code, code) for code in _texts(members, _WHOLE))
                    yield from _edits(members, files)


def _edits(members: Mapping[Any, Any], files: list[str]) -> Iterator[Change]:
    """A few changed lines seldom parse alone, and lack their imports, so they are put into the file."""
    edits = [part for part in parts_of(members) if isinstance(part, Mapping) and _member(part, _NEW)]
    if not edits:
        return
    before = after = next(map(_read, filter(os.path.isfile, files)), "")
    applied = []
    for edit in reversed(edits):  # parts come last first
        old, new = _member(edit, _OLD), _member(edit, _NEW)
        if old and old in after:
            if len(after) + after.count(old) * (len(new) - len(old)) > MAX_CODE_CHARS:
                raise FormatError(f"it is longer than {MAX_CODE_CHARS:,} characters")
            after = after.replace(old, new)
            applied.append(new)
        else:  # nothing says where it goes, so it is read after the file
            yield Change(before, f"{before}\n{textwrap.dedent(new)}", new)
    if applied:
        yield Change(before, after, "\n".join(applied))


def _read(file: str) -> str:
    with Path(file).open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(MAX_CODE_CHARS + 1)


def _member(members: Mapping[Any, Any], names: Names) -> str:
    return next((value for name, value in members.items() if name in names and isinstance(value, str)), "")


def _texts(arguments: Any, names: Names) -> list[str]:
    return [value for _, value in values_named(arguments, names) if isinstance(value, str)]
