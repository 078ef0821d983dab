"""Logs why an event was not recorded, in words that never quote the event."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sealtrail.errors import ConfigError, SealtrailError, UnavailableError

TOO_MANY_FILES = (
    "Too many open files: the process or the system has reached its limit. Raise it (`ulimit -n`), or close "
    "the files, connections and recorders that are no longer needed."
)

log = logging.getLogger("sealtrail.recorder")


def report_unrecorded(what: str, error: Exception) -> None:
    if not isinstance(error, UnavailableError):  # EventWriter counts and logs those itself
        log.error("sealtrail: %s was not recorded: %s", what, cause_of(error))


def cause_of(error: Exception) -> object:
    """What may be logged of an error. Only sealtrail's own messages are known to hold nothing of an event."""
    if is_out_of_files(error):
        return TOO_MANY_FILES
    return error if isinstance(error, SealtrailError) else type(error).__name__


def is_out_of_files(error: BaseException | None) -> bool:
    """Whether the limit on open files caused this error. Kafka's client tells that only in its text."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        if type(error).__name__ == "KafkaException" and os.strerror(errno.EMFILE) in str(error):
            return True
        error = error.__context__
    return False


@contextmanager
def explain_file_limit() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_files(error):
            raise ConfigError(TOO_MANY_FILES) from None
        raise
