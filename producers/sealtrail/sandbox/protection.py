"""Keeps a command away from the protected paths inside its workspace."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sealtrail.base.files import is_settled
from sealtrail.errors import RefusedError
from sealtrail.policy.protected import NOT_SEARCHED, PathPatterns
from sealtrail.sandbox.confinement import Confinement

MAX_PROTECTED_PATHS = 1000
_REMEMBERED_FOLDERS = 50_000


class Protection:
    def __init__(self, confinement: Confinement) -> None:
        self._confinement, self._root = confinement, Path(confinement.workspace)
        self._no_read, self._no_write = confinement.limits.protected()
        # A missing path can be covered only by leaving an empty file there, so these are checked afterwards.
        named = (pattern.strip("/") for pattern in self._no_write.patterns if pattern[0] != "!")
        has_git = os.path.lexists(self._root / ".git")
        self._missing = [
            path
            for path in named
            if path in self._no_write
            and not os.path.lexists(self._root / path)
            and (has_git or not path.startswith(".git/"))  # `git init` has to make them
        ]
        self.hidden, self._read_only = self._find()

    def options(self) -> Iterator[str]:
        hidden, read_only = self.hidden, self._read_only
        # A folder that is a mount point cannot be renamed, and so cannot be swapped for a copy.
        for folder in sorted({p for path in read_only for p in path.parents if self._root in p.parents}):
            yield from ("--bind", str(folder), str(folder))
        for path in sorted(read_only):
            yield from ("--ro-bind", str(path), str(path))
        for path in sorted(hidden):
            if hidden.isdisjoint(path.parents):
                folder_options = ("--tmpfs", str(path), "--remount-ro", str(path))
                yield from folder_options if path.is_dir() else ("--ro-bind", os.devnull, str(path))

    def set_aside_new(self) -> list[str]:
        """Renames the protected paths that the command has made, so that nothing obeys them."""
        moved = []
        for name in self._missing:
            path = self._root / name
            if os.path.lexists(path) and path.parent.resolve().is_relative_to(self._root):
                path.rename(f"{path}.refused-{os.urandom(4).hex()}")
                moved.append(name)
        return moved

    def _find(self) -> tuple[set[Path], set[Path]]:
        hidden, read_only, folders = list[str](), list[str](), [""]
        root, started_ns = self._confinement.workspace, time.time_ns()
        while folders:
            prefix = folders.pop()
            with suppress(FileNotFoundError):
                info = os.stat(f"{root}/{prefix}")
                search = _search if is_settled(info, started_ns) else _search.__wrapped__
                found = search(root, prefix, self._no_read, self._no_write, (info.st_ino, info.st_ctime_ns))
                hidden += found.hidden
                read_only += found.read_only
                folders += found.folders
        if len(hidden) + len(read_only) > MAX_PROTECTED_PATHS:
            raise RefusedError(
                f"Refused: the workspace has more than {MAX_PROTECTED_PATHS:,} protected paths. "
                "Ask whoever operates this agent to protect whole folders instead."
            )
        visible = [root, *map(os.path.realpath, self._confinement.readable())]
        hidden += self._confinement.own_files
        return _resolved(hidden, visible), _resolved(read_only, [root])


class _Found(NamedTuple):
    hidden: list[str]
    read_only: list[str]
    folders: list[str]  # to search next


@lru_cache(_REMEMBERED_FOLDERS)
def _search(
    root: str, prefix: str, no_read: PathPatterns, no_write: PathPatterns, _version: object
) -> _Found:
    """One folder. The answer is remembered until `_version` changes, which it does with any name in it."""
    found, folder = _Found([], [], []), f"{root}/{prefix}"
    if not os.access(folder, os.R_OK | os.X_OK):
        if os.stat(folder).st_uid != os.geteuid():
            return found
        raise RefusedError(  # a command could unlock its own folder
            "Refused: a folder of the workspace cannot be searched for protected files. "
            "Ask whoever operates this agent to run `chmod -R u+rX` on the workspace."
        )
    with os.scandir(folder) as entries:
        for entry in entries:
            path = prefix + entry.name
            if _holds(no_read, entry.name, path):
                found.hidden.append(entry.path)
                continue
            if _holds(no_write, entry.name, path) or _is_link_to_a_repository(entry):
                found.read_only.append(entry.path)
            if entry.is_dir(follow_symlinks=False) and not _is_passed_over(entry.name, path):
                found.folders.append(f"{path}/")
    return found


def _holds(patterns: PathPatterns, name: str, path: str) -> bool:
    return bool(patterns.may_end_in(name)) and path in patterns


def _is_link_to_a_repository(entry: os.DirEntry[str]) -> bool:
    """In a worktree or a submodule, `.git` is a file that says where the hooks are."""
    return entry.name == ".git" and entry.is_file()


def _is_passed_over(name: str, path: str) -> bool:
    return name in NOT_SEARCHED or path.endswith(".git/objects")


def _resolved(paths: list[str], visible: list[str]) -> set[Path]:
    real = (Path(os.path.realpath(path)) for path in paths)
    return {path for path in real if path.exists() and any(map(path.is_relative_to, visible))}
