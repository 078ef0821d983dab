"""Who owns what in a spool.

    ROOT/START-RANDOM/00000000.spool    one folder for each process; the files sort by age
    ROOT/START-RANDOM/00000000.sent     how far Kafka has acknowledged that file

The owner holds an flock on its folder. The system frees that however the owner dies, and whoever takes the
lock next sends the rest.
"""

import hashlib
import os
import secrets
import time
import weakref
from contextlib import suppress
from pathlib import Path

from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics


def spool_root(settings: Settings) -> Path:
    """Named for the topic, and by default the cluster too, so that no deployment gets another's events."""
    topic = Topics(settings.kafka.topic_prefix).events
    if settings.recorder.spool_dir:
        return settings.recorder.spool_dir / topic
    from platformdirs import user_state_path

    cluster = hashlib.sha256((settings.kafka.bootstrap_servers or "").encode()).hexdigest()[:12]
    return user_state_path("sealtrail") / "agent-spool" / cluster / topic


def folders_in(root: Path) -> list[Path]:
    return sorted(root.glob("[0-9]*-????????"))


def files_in(folder: Path) -> list[Path]:
    try:
        return sorted(folder / name for name in os.listdir(folder) if name.endswith(".spool"))
    except FileNotFoundError:
        return []


def used_bytes(root: Path) -> int:
    total = 0
    for folder in os.listdir(root) if root.exists() else ():
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    total += entry.stat().st_size
    return total


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FolderLock:
    """The lock on one folder."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor: int | None = descriptor
        _claims.add(self)

    @classmethod
    def take(cls, path: Path) -> "FolderLock | None":
        """None if another process or sender has it, or it is gone."""
        import fcntl  # only the spool needs a POSIX system

        try:
            claim = cls(path, descriptor := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.exists():
                return claim
        except BlockingIOError:
            pass
        claim.let_go()
        return None

    @classmethod
    def create(cls, root: Path) -> "FolderLock":
        missing = [folder for folder in (root, *root.parents) if not folder.exists()]
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:  # a sender may take a new, empty folder first
            path = root / f"{time.time_ns()}-{secrets.token_hex(4)}"
            path.mkdir()
            if claim := cls.take(path):
                for made in (path, *missing):
                    sync_folder(made.parent)
                return claim

    def release(self) -> None:
        """Also removes the folder, if all in it has been sent."""
        with suppress(OSError):
            if not files_in(self.path):
                for progress in self.path.glob("*.sent"):
                    progress.unlink()
                self.path.rmdir()
        self.let_go()

    def let_go(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


_claims: weakref.WeakSet[FolderLock] = weakref.WeakSet()


def _let_go_of_inherited_claims() -> None:
    # A child shares its parent's locks, and would keep a dead parent's events from being sent.
    for claim in list(_claims):
        claim.let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_inherited_claims)
