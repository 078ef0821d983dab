"""Keeps paths inside one folder."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from sealtrail.errors import RefusedError

MAX_PATH_CHARS = 4096
MAX_PATHS = 10_000  # in one call
MAX_SHOWN_NAME_CHARS = 64


class Workspace:
    """Judges the paths of one call. A relative path must stay inside from each of `starts`."""

    def __init__(self, root: Path | None, starts: Sequence[str], protected: Collection[Path]) -> None:
        self._root = os.path.realpath(root) if root else None
        self._starts = starts
        self._protected = [os.path.realpath(path) for path in protected]
        self._seen: set[str] = set()

    def check_argument(self, name: str, value: object) -> list[str]:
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
            self.check(subject, spelling)
        return self.resolve(path)

    def resolve(self, path: str) -> list[str]:
        return sorted({os.path.realpath(os.path.join(start, path)) for start in self._starts})

    def check(self, subject: str, path: str) -> None:
        if path in self._seen:
            return
        if self._root is None:
            raise RefusedError(f"{subject} cannot be used, as this role has no workspace.")
        if len(self._seen) >= MAX_PATHS:
            raise RefusedError(f"the call names more than {MAX_PATHS:,} paths. Split it up.")
        if "\0" in path:
            raise RefusedError(f"{subject} holds a NUL character.")
        if path.startswith("~") or path.lower().startswith("file:/"):
            raise RefusedError(f"{subject} starts with `~` or `file:`. Give a path inside the workspace.")
        for start in self._starts:
            whole = os.path.join(start, path)
            # Some tools shorten `link/..` as text, while the system follows the link. Check both places.
            for place in {os.path.realpath(whole), os.path.realpath(os.path.normpath(whole))}:
                if not _within(place, self._root):
                    raise RefusedError(f"{subject} leads outside the workspace {self._root}. Stay inside it.")
                if any(_within(place, protected) for protected in self._protected):
                    raise RefusedError(f"{subject} is one of the guard's own files. Leave it alone.")
        self._seen.add(path)


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))
