"""Flags what is sealed within a hold after it was placed.

A new object is locked for at least a day, so it is safe to flag it up to an hour later. This runs apart from
the sealer's commit, so that sealing goes on even if a hold cannot be applied.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sealtrail.archive.s3 import S3Store
from sealtrail.chain.keys import Keyring
from sealtrail.errors import SealtrailError
from sealtrail.holds.flags import HoldApplier

MAX_INTERVAL_SECONDS = 3600
LAST_ROUND_SECONDS = 10


class BackgroundApplier:
    def __init__(
        self,
        store: S3Store,
        load_keyring: Callable[[], Keyring],
        on_failure: Callable[[SealtrailError], None],
    ) -> None:
        self._store, self._load_keyring, self._on_failure = store, load_keyring, on_failure
        self.problem = ""  # why the last round failed

    def catch_up(self) -> None:
        try:
            HoldApplier(self._store, self._load_keyring()).apply()
            self.problem = ""
        except SealtrailError as error:
            self.problem = str(error)
            self._on_failure(error)

    @contextmanager
    def running(self, period_seconds: float) -> Iterator[None]:
        """Catch up in the background: now, once a period, and once more on leaving."""
        leaving = threading.Event()

        def repeat() -> None:
            self.catch_up()
            while not leaving.wait(min(period_seconds, MAX_INTERVAL_SECONDS)):
                self.catch_up()
            self.catch_up()

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            leaving.set()
            thread.join(LAST_ROUND_SECONDS)
