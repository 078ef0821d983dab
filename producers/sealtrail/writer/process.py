"""Ties a channel to its process: a forked child gets its own, and each is closed when its process ends."""

import atexit
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable

from sealtrail.writer.channel import Channel

SIGTERM_SECONDS = 8  # `docker stop` kills after 10
_SIGTERM_WAIT_SECONDS = 4  # of those, for Kafka


class ProcessChannel:
    """Dropping it closes its channel in the background."""

    def __init__(self, open_channel: Callable[[], Channel], *, close_on_sigterm: bool) -> None:
        self._open_channel = open_channel
        self._close_on_sigterm = close_on_sigterm
        self._by_process: dict[int, Channel] = {}
        self.get()  # a wrong setting shows now, and the connection is up by the first call
        weakref.finalize(self, _abandon, self._by_process).atexit = False
        if close_on_sigterm:
            _watch_sigterm()

    def get(self) -> Channel:
        return self._by_process.get(os.getpid()) or self._open()

    def close(self, seconds: float | None = None) -> None:
        if channel := self._by_process.get(os.getpid()):
            channel.close(seconds)

    def _open(self) -> Channel:
        # No lock, which a fork could leave held: threads race, and the losers close their channels.
        opened = self._open_channel()
        channel = self._by_process.setdefault(os.getpid(), opened)
        if channel is opened:
            _channels[channel] = (os.getpid(), self._close_on_sigterm)
            _watch_exit_of_child()
        else:
            opened.close(0)
        return channel


# With its process, and whether SIGTERM closes it. Its connection keeps a channel alive until it is closed.
_channels: weakref.WeakKeyDictionary[Channel, tuple[int, bool]] = weakref.WeakKeyDictionary()
_watched_children: set[int] = set()


def _abandon(by_process: dict[int, Channel]) -> None:
    if channel := by_process.get(os.getpid()):
        channel.abandon()


def _own_channels() -> list[Channel]:
    alive = (reference() for reference in _channels.keyrefs())  # a copy: other threads may add more
    return [channel for channel in alive if channel and _channels[channel][0] == os.getpid()]


@atexit.register
def _close_at_exit() -> None:
    Channel.close_all(_own_channels())


def _watch_exit_of_child() -> None:
    """The children of multiprocessing may exit without running atexit."""
    if "multiprocessing.util" in sys.modules and os.getpid() not in _watched_children:
        from multiprocessing import parent_process, util

        if parent_process() is not None:
            _watched_children.add(os.getpid())
            util.Finalize(None, _close_at_exit, exitpriority=0)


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
        Channel.close_all([one for one in _own_channels() if _channels[one][1]], _SIGTERM_WAIT_SECONDS)
    finally:
        os.kill(os.getpid(), number)
