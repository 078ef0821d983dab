"""Opens files and folders of a workspace by descriptor, so that no symbolic link is ever followed."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # opening a pipe must not wait


@contextmanager
def opened(name: str, parent: int | None, mode: int, needs: int) -> Iterator[int]:
    """`needs` are permissions of the owner. If `mode` lacks one, it is added while the file is open."""
    lent = mode & needs != needs and not os.access(name, needs >> 6, dir_fd=parent)
    if lent:
        os.chmod(name, stat.S_IMODE(mode) | needs, dir_fd=parent)
    descriptor = os.open(name, _FLAGS | (os.O_DIRECTORY if stat.S_ISDIR(mode) else 0), dir_fd=parent)
    try:
        yield descriptor
    finally:
        if lent:
            os.fchmod(descriptor, stat.S_IMODE(mode))
        os.close(descriptor)
