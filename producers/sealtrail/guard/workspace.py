"""Keeps paths inside one folder, and away from what is protected there."""

import copy
import os
from collections import Counter
from collections.abc import Collection, Sequence
from enum import IntEnum
from pathlib import Path

from sealtrail.errors import RefusedError
from sealtrail.policy.model import GuardLimits
from sealtrail.policy.protected import NOT_SEARCHED

MAX_PATH_CHARS = 4096
MAX_PATHS = 10_000  # in one call
MAX_LISTED_NAMES = 200_000  # in the folders that one call's wildcards and removals reach
MAX_SHOWN_NAME_CHARS = 64
_MAX_REMEMBERED_LEVELS = 64


class Use(IntEnum):
    """What a call may do with a path. Each is checked as the one before it, and further."""

    TEXT = 0  # it is not opened
    LOOK = 1  # at a file's name, size and times
    READ = 2
    WRITE = 3
    FILL = 4  # it may become a folder with any files in it
    REMOVE = 5  # with all that lies under it


class Workspace:
    """Judges the paths of one call. A relative path must stay inside from each of `starts`."""

    def __init__(
        self,
        root: Path | None,
        starts: Sequence[str],
        own_files: Collection[Path],
        limits: GuardLimits,
        *,
        sandboxed: bool = False,
    ) -> None:
        """A sandboxed call may name paths outside, since the sandbox decides what it finds there."""
        self._real_paths = {"": "/", "/": "/"}
        self._root = self._real(str(root.absolute())) if root else None
        self.starts = [one if one.startswith("/") else f"{os.getcwd()}/{one}" for one in starts]
        self.sandboxed = sandboxed
        self._own_files = tuple(f"{self._real(str(path.absolute()))}/" for path in own_files)
        self._no_read, self._no_write = limits.protected(by_name=True)
        self._seen: dict[tuple[str, str], Use] = {}
        self._counts = Counter[str]()  # not a number, so that the copies which `at` makes share it

    def at(self, folder: str) -> "Workspace":
        """The same call, after a `cd`."""
        if self.starts == [folder]:
            return self
        moved = copy.copy(self)
        moved.starts = [folder]
        return moved

    def check_argument(self, name: str, value: object, use: Use = Use.READ) -> list[str]:
        """Return where the path leads."""
        subject = f"the path in `{name[:MAX_SHOWN_NAME_CHARS]}`"
        if not isinstance(value, str | bytes | os.PathLike):
            raise RefusedError(f"{subject} is not text. Give a path, or a list of paths.")
        path = os.fsdecode(value)
        if len(path) > MAX_PATH_CHARS:
            raise RefusedError(f"{subject} is longer than {MAX_PATH_CHARS} characters.")
        if path.lstrip().startswith("$") or "://" in path:
            raise RefusedError(f"{subject} is a variable or a URL. Give a plain path.")
        for spelling in (path, path.strip()):
            self.check(subject, spelling, use)
        return self.resolve(path)

    def resolve(self, path: str) -> list[str]:
        return sorted({self._real(os.path.join(start, path)) for start in self.starts})

    def has(self, path: str) -> bool:
        return any(os.path.lexists(os.path.join(start, path)) for start in self.starts)

    def can_enter(self, folder: str) -> bool:
        """Whether `cd` is sure to succeed."""
        return os.path.isdir(folder) and os.access(folder, os.X_OK)

    def readable_files(self, path: str) -> list[str]:
        """Where a screen finds the file that a call edits."""
        return self.resolve(path)

    def attached_files(self, name: str, value: object) -> list[str]:
        return list(filter(os.path.exists, self.check_argument(name, value)))

    def names_in(self, folder: str) -> list[str]:
        places = [place for place in self.resolve(folder) if self._root and _within(place, self._root)]
        return [entry.name for place in places for entry in self._entries(place)]

    def check(self, subject: str, path: str, use: Use = Use.READ) -> None:
        if self._root is None:
            raise RefusedError(f"{subject} cannot be used, as this role has no workspace.")
        if "\0" in path or "\0" in "".join(self.starts):
            raise RefusedError(f"{subject} holds a NUL character.")
        if not self.sandboxed and (path.startswith("~") or path.lower().startswith("file:/")):
            raise RefusedError(f"{subject} starts with `~` or `file:`. Give a path inside the workspace.")
        for start in self.starts:
            if self._seen.get((start, path), -1) >= use:
                continue
            if (start, path) not in self._seen and len(self._seen) >= MAX_PATHS * len(self.starts):
                raise RefusedError(f"the call names more than {MAX_PATHS:,} paths. Split it up.")
            whole = path if path.startswith("/") else f"{start}/{path}"
            # Some tools shorten `link/..` as text, while the system follows the link. Check both places.
            shortened = os.path.normpath(whole)
            places = {self._real(whole), self._real(shortened)}
            for place in places:
                if not self.sandboxed and not _within(place, self._root):
                    raise RefusedError(f"{subject} leads outside the workspace {self._root}. Stay inside it.")
                if f"{place}/".startswith(self._own_files):
                    raise RefusedError(f"{subject} is one of the guard's own files. Leave it alone.")
            if shortened not in places:  # a link's own name counts too
                folder, _, name = shortened.rpartition("/")
                places.add(os.path.join(self._real(folder), name))
            for place in places:
                opens = use > Use.LOOK or (use is Use.LOOK and self._may_be_folder(place))
                if opens and _within(place, self._root):
                    self._check_protection(subject, place, use)
            self._seen[start, path] = use

    def _may_be_folder(self, place: str) -> bool:
        return os.path.isdir(place)

    def _check_protection(self, subject: str, place: str, use: Use) -> None:
        if (path := self._relative(place)) and path in self._no_read:
            raise RefusedError(f"{subject} is protected: it may not be read or changed. Do without it.")
        if use >= Use.WRITE and path and path in self._no_write:
            raise RefusedError(f"{subject} is protected: it may be read, but not changed. Leave it as it is.")
        may_hold = use >= Use.FILL and (self._no_read.leads_to(path) or self._no_write.leads_to(path))
        if may_hold or (use is Use.REMOVE and not self.sandboxed and self._holds_protected(place)):
            raise RefusedError(f"{subject} is a folder for protected files. Name each file that you mean.")

    def _holds_protected(self, top: str) -> bool:
        folders = [] if os.path.islink(top) or os.path.basename(top) in NOT_SEARCHED else [top]
        while folders:
            for entry in self._entries(folders.pop()):
                for patterns in (self._no_read, self._no_write):
                    if patterns.may_end_in(entry.name) and self._relative(entry.path) in patterns:
                        return True
                if entry.name not in NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        return any(_within(own, top) and os.path.lexists(own[:-1]) for own in self._own_files)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as found:
                entries = list(found)
        except OSError:
            return []
        self._counts["names"] += len(entries)
        if self._counts["names"] > MAX_LISTED_NAMES:
            raise RefusedError(f"the call reaches more than {MAX_LISTED_NAMES:,} files. Split it up.")
        return entries

    def _relative(self, place: str) -> str:
        return place[len(self._root or "") :].lstrip("/")

    def _real(self, path: str) -> str:
        """As `realpath` of an absolute path, but it looks at each folder only once in a call."""
        if path not in self._real_paths:
            folder, _, name = path.rpartition("/")
            if path.count("/") > _MAX_REMEMBERED_LEVELS:
                return os.path.realpath(path)
            place = os.path.normpath(f"{self._real(folder).removesuffix('/')}/{name}")
            is_link = name not in ("", ".", "..") and os.path.islink(place)
            self._real_paths[path] = os.path.realpath(place) if is_link else place
        return self._real_paths[path]


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder if folder.endswith("/") else f"{folder}/")
