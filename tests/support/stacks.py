"""Stacks that end with the test run, however it ends."""

import shutil
import subprocess
from contextlib import contextmanager

from sealtrail.stack.local import LocalStack
from tests.support.commands import SEALTRAIL


@contextmanager
def temporary_stack(folder):
    """Yield a stack that is not yet started. Its servers and data are gone afterwards."""
    # Its stdin closes even if pytest is killed, when no `finally` runs.
    watchdog = subprocess.Popen(
        ["sh", "-c", 'read -r _; exec "$@"', "sh", *SEALTRAIL, "stack", "down", "--dir", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    stack = LocalStack(folder)
    try:
        yield stack
    finally:
        if stack.exists:
            for server in stack.servers:
                server.kill()
        watchdog.kill()
        watchdog.communicate()
        shutil.rmtree(folder, ignore_errors=True)
