"""Tells when an error comes from the limit on open files, whichever file happened to be next."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sealtrail.errors import ConfigError

TOO_MANY = (
    "Too many open files: the process or the system has reached its limit. Raise it (`ulimit -n`), or close "
    "the files, connections and recorders that are no longer needed."
)


def is_out_of_files(error: BaseException | None) -> bool:
    """Kafka's client gives the cause only as text, and sealtrail's own errors keep it as their context."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        if type(error).__name__ == "KafkaException" and os.strerror(errno.EMFILE) in str(error):
            return True
        error = error.__context__
    return False


@contextmanager
def naming_the_limit_on_files() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_files(error):
            raise ConfigError(TOO_MANY) from None
        raise
