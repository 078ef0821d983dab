"""Small files: reading those that people write, replacing one in a single step, and locking."""

import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from sealtrail.errors import ConfigError

log = logging.getLogger(__name__)

MAX_FILE_CHARS = 64 << 20
_CONTENTS = re.compile(r"PRIVATE[+ ]KEY|sealtrail-privacy-key-v\d+:|\n")


def check_path(path: object, what: str) -> None:
    """Refuses a key that was pasted in place of its path. Error messages quote paths, and would leak it."""
    if _CONTENTS.search(str(path)):
        raise ConfigError(
            f"The contents of a file were given for the {what}.", fix="Give the file's path instead."
        )


def read_text(path: Path, what: str) -> str:
    check_path(path, what.removesuffix(","))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except IsADirectoryError:
        raise ConfigError(
            f"Cannot read the {what} {path}: it is a folder.",
            fix="Name a file. An empty path in the settings stands for their folder.",
        ) from None
    except OSError as error:
        raise ConfigError(
            f"Cannot read the {what} {path}: {error.strerror}.", fix="Check the path."
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"The {what} {path} is not UTF-8 text.", fix="Save it as UTF-8.") from None
    if len(text) > MAX_FILE_CHARS:
        raise ConfigError(f"The {what} {path} is larger than 64 MiB.", fix="Check that it is the right file.")
    return text


class _Versioned(msgspec.Struct):
    format: int


def format_version(document: bytes | str) -> int:
    """A JSON object's `format`. Read it first, or a newer format would look like a damaged one."""
    return msgspec.json.decode(document, type=_Versioned).format


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replaces the file in one step, so that a reader never sees half of it. Writers may race."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(6)}")
    try:
        _create(draft, content, mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_key_files(texts_and_modes: dict[Path, tuple[str, int]]) -> None:
    """Never replaces a key: what was made with it could not be checked again."""
    for path in texts_and_modes:
        if path.exists():
            raise ConfigError(f"{path} exists, and a key is never replaced.", fix="Choose another name.")
    for path, (text, mode) in texts_and_modes.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _create(path, text.encode(), mode)
        except OSError as error:
            raise ConfigError(
                f"Cannot write {path}: {error.strerror}.", fix="Choose another place."
            ) from None


def _create(path: Path, content: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def is_settled(info: os.stat_result, now_ns: int) -> bool:
    """Whether a further change would alter the ctime. A file system's clock moves in steps, some of 2 s."""
    return info.st_ctime_ns < now_ns - (50_000_000 if info.st_ctime_ns % 1_000_000_000 else 2_000_000_000)


@contextmanager
def file_lock(path: Path, waiting_for: str = "") -> Iterator[None]:
    """Lets one process in at a time. The system releases the lock if its holder dies."""
    import fcntl  # Windows has none, and reading a file must not need it

    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting_for:
                log.info("Waiting for %s.", waiting_for)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
