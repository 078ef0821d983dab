"""What git needs to stage and commit in the sandbox, where the user's own settings are out of sight."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_MAX_SECONDS = 5
# git's own words for these two do not name the cause.
_COMPLAINTS = {
    rb"\nerror: [^\n]{1,4096}: (?:can only add regular files|unsupported file type)": (
        "git tracks a protected file, which is hidden here and so seems changed. "
        "Name the files to add, commit or stash, and leave that one out."
    ),
    rb"\nerror: could not write config file \.git/config": (
        "`.git/config` is protected. To give git a setting, use `git -c NAME=VALUE`."
    ),
}


def git_files(git: str | None, workspace: Path, hidden: Iterable[Path]) -> dict[str, bytes]:
    """Files for the sandbox's home. git cannot read a hidden file, so it is told to ignore those."""
    ignored = []
    for path in hidden:
        folders = (folder for folder in path.parents if folder.is_relative_to(workspace))
        if top := next((folder for folder in folders if os.path.lexists(folder / ".git")), None):
            name = re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", bytes(path.relative_to(top)))
            ignored.append(b"/%s\n" % re.sub(rb"[\r\n]", b"?", name))
    author = _author(git, os.environ.get("HOME")) if git else b""
    return {".config/git/config": author, ".config/git/ignore": b"".join(sorted(ignored))}


def notes_on(output: bytes) -> list[str]:
    return [note for sign, note in _COMPLAINTS.items() if re.search(sign, b"\n" + output)]


@lru_cache(8)
def _author(git: str, _home: str | None) -> bytes:
    """Only the name and the address, since the user's other settings may hold tokens."""
    command = [git, "config", "--global", "--includes", "--null", "--get-regexp", r"^user\.(name|email)$"]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=_MAX_SECONDS, check=False
        )
        found = re.findall(rb"user\.(\w+)\n([^\0\n]*)\0", done.stdout)
        lines = (b'%s = "%s"\n' % (key, re.sub(rb'["\\]', rb"\\\g<0>", value)) for key, value in found)
        return b"[user]\n" + b"".join(lines)
    return b""
