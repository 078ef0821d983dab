"""Gives each process its own dispatcher, also after a fork, and closes it at exit or on SIGTERM."""

import atexit
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable

from sealtrail.settings.sections import Settings
from sealtrail.writer.connection import Connection, shared_redactor, signing_key_of
from sealtrail.writer.dispatcher import Dispatcher
from sealtrail.writer.event_writer import EventWriter

SIGTERM_SECONDS = 8  # `docker stop` kills after 10
_SIGTERM_WAIT_SECONDS = 4  # the part of that time that is spent waiting for Kafka


def dispatcher_opener(
    agent_id: str, settings: Settings, *, numbered: bool = True, follows: Callable[[], bytes] | None = None
) -> Callable[[], Dispatcher]:
    """Read the keys now, and return a function with which each process opens its own dispatcher."""
    options, redactor, key = settings.recorder, shared_redactor(settings), signing_key_of(settings)

    def open_dispatcher() -> Dispatcher:
        connection = Connection.join(settings, agent_id, key, redactor.content)
        writer = EventWriter(
            connection.sink,
            redactor=redactor,
            signing_key=key,
            keep_content=options.full_prompts,
            numbered=numbered,
            lock=connection.write_lock,
            follows=follows,
        )
        observes = options.mode == "observe"
        return Dispatcher(agent_id, connection.sink, writer, observes=observes, connection=connection)

    return open_dispatcher


class DispatcherPerProcess:
    """When this is garbage collected, its dispatcher is closed in the background."""

    def __init__(self, open_dispatcher: Callable[[], Dispatcher], *, close_on_sigterm: bool) -> None:
        self._open_dispatcher = open_dispatcher
        self._close_on_sigterm = close_on_sigterm
        self._by_process: dict[int, Dispatcher] = {}
        self.get()  # opened now, so that a wrong setting raises here and the first call finds it ready
        weakref.finalize(self, _abandon, self._by_process).atexit = False
        if close_on_sigterm:
            _watch_sigterm()

    def get(self) -> Dispatcher:
        return self._by_process.get(os.getpid()) or self._open()

    def close(self, seconds: float | None = None) -> None:
        if dispatcher := self._by_process.get(os.getpid()):
            dispatcher.close(seconds)

    def _open(self) -> Dispatcher:
        # A fork could leave a lock held, so there is none: threads race, and each loser closes the dispatcher
        # that it opened.
        opened = self._open_dispatcher()
        dispatcher = self._by_process.setdefault(os.getpid(), opened)
        if dispatcher is opened:
            _dispatchers[dispatcher] = (os.getpid(), self._close_on_sigterm)
            _watch_exit_of_child()
        else:
            opened.close(0)
        return dispatcher


# Each dispatcher's process id, and whether SIGTERM closes it. Its connection keeps it alive until closed.
_dispatchers: weakref.WeakKeyDictionary[Dispatcher, tuple[int, bool]] = weakref.WeakKeyDictionary()
_watched_children: set[int] = set()


def _abandon(by_process: dict[int, Dispatcher]) -> None:
    if dispatcher := by_process.get(os.getpid()):
        dispatcher.abandon()


def _own_dispatchers() -> list[Dispatcher]:
    alive = (reference() for reference in _dispatchers.keyrefs())  # a copy: other threads may add more
    return [dispatcher for dispatcher in alive if dispatcher and _dispatchers[dispatcher][0] == os.getpid()]


@atexit.register
def _close_at_exit() -> None:
    Dispatcher.close_all(_own_dispatchers())


def _watch_exit_of_child() -> None:
    """The children of multiprocessing may exit without running atexit."""
    if "multiprocessing.util" in sys.modules and os.getpid() not in _watched_children:
        from multiprocessing import parent_process, util

        if parent_process() is not None:
            _watched_children.add(os.getpid())
            util.Finalize(None, _close_at_exit, exitpriority=0)


def _watch_sigterm() -> None:
    """Handle SIGTERM only if it would kill the process at once. Process 1 ignores it by default."""
    may_install = threading.current_thread() is threading.main_thread() and os.getpid() != 1
    if may_install and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _close_and_die)


def _close_and_die(number: int, _: object) -> None:
    if signal.getsignal(number) is not _close_and_die:  # the application's own handler called this one
        return
    signal.signal(number, signal.SIG_DFL)
    try:
        # The interrupted code may hold a lock that closing needs, so a timer ends the process anyway.
        watchdog = threading.Timer(SIGTERM_SECONDS, os.kill, (os.getpid(), number))
        watchdog.daemon = True
        watchdog.start()
        Dispatcher.close_all(
            [one for one in _own_dispatchers() if _dispatchers[one][1]], _SIGTERM_WAIT_SECONDS
        )
    finally:
        os.kill(os.getpid(), number)
