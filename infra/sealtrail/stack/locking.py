"""One process at a time in a folder."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


@contextmanager
def exclusively(lock_file: Path, doing: str) -> Iterator[None]:
    """The system releases the lock if its holder dies."""
    with lock_file.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another process that is %s.", doing)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
