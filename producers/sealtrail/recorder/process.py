"""Ties a channel to its process: a forked child gets its own, and each is closed when its process ends."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

from sealtrail.recorder.channel import Channel

SIGTERM_SECONDS = 8  # `docker stop` kills after 10
_SIGTERM_WAIT_SECONDS = 4  # of those, for Kafka


class ProcessChannel:
    def __init__(self, open_channel: Callable[[], Channel], *, close_on_sigterm: bool) -> None:
        self._open_channel = open_channel
        self._by_process: dict[int, Channel] = {}
        self.get()  # a wrong setting shows now, and the connection is up by the first call
        atexit.register(self.close)
        if close_on_sigterm:
            _closed_on_sigterm.add(self)
            _watch_sigterm()

    def get(self) -> Channel:
        return self._by_process.get(os.getpid()) or self._open()

    def close(self, seconds: float | None = None) -> None:
        if channel := self._by_process.get(os.getpid()):
            channel.close(seconds)
            atexit.unregister(self.close)
            _closed_on_sigterm.discard(self)

    def _open(self) -> Channel:
        # No lock, which a fork could leave held: threads race, and the losers close their channels.
        opened = self._open_channel()
        channel = self._by_process.setdefault(os.getpid(), opened)
        if channel is not opened:
            opened.close(0)
        elif "multiprocessing.util" in sys.modules:
            from multiprocessing import parent_process, util

            if parent_process() is not None:  # its children may exit without running atexit
                util.Finalize(None, self.close, exitpriority=0)
        return channel


_closed_on_sigterm: set[ProcessChannel] = set()


def _watch_sigterm() -> None:
    """Only where the signal would end the process at once. Process 1 ignores it by default."""
    may_install = threading.current_thread() is threading.main_thread() and os.getpid() != 1
    if may_install and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _close_and_die)


def _close_and_die(number: int, _: object) -> None:
    if signal.getsignal(number) is not _close_and_die:  # the application's handler passed it on, and decides
        return
    signal.signal(number, signal.SIG_DFL)
    try:
        # The interrupted code may hold a lock that closing needs.
        watchdog = threading.Timer(SIGTERM_SECONDS, os.kill, (os.getpid(), number))
        watchdog.daemon = True
        watchdog.start()
        channels = list(_closed_on_sigterm)
        deadline = time.monotonic() + _SIGTERM_WAIT_SECONDS
        for closed, channel in enumerate(channels):
            channel.close(max(0, deadline - time.monotonic()) / (len(channels) - closed))
    finally:
        os.kill(os.getpid(), number)
