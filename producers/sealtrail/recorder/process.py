"""Ties a writer to its process: a forked child gets its own, and each is closed when its process exits."""

import atexit
import os
import sys
from collections.abc import Callable

from sealtrail.privacy import Redactor
from sealtrail.recorder.sink import Sink
from sealtrail.recorder.writer import EventWriter


class ProcessWriter:
    def __init__(self, open_sink: Callable[[], Sink], redactor: Redactor) -> None:
        self._redactor = redactor
        self._open_sink = open_sink
        self._by_process: dict[int, EventWriter] = {}
        atexit.register(self.close)
        self.get()  # a wrong setting shows now, and the connection is up by the first call

    def get(self) -> EventWriter:
        return self._by_process.get(os.getpid()) or self._open()

    def close(self) -> None:
        if writer := self._by_process.get(os.getpid()):
            writer.close()
            atexit.unregister(self.close)

    def _open(self) -> EventWriter:
        # No lock, which a fork could leave held: threads race, and the losers close their writers.
        opened = EventWriter(self._open_sink(), redactor=self._redactor)
        writer = self._by_process.setdefault(os.getpid(), opened)
        if writer is not opened:
            opened.close()
        elif "multiprocessing.util" in sys.modules:
            from multiprocessing import parent_process, util

            if parent_process() is not None:  # its children may exit without running atexit
                util.Finalize(None, self.close, exitpriority=0)
        return writer
