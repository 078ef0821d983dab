"""Fetches pseudonyms for a running agent, with a short cache and a limit on how long the agent waits."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from sealtrail.errors import SealtrailError
from sealtrail.privacy.marks import Identifier

CACHE_SECONDS = 50  # so that an erasure reaches every process within a minute
MAX_CACHED = 100_000
RETRY_SECONDS = 10  # for this long after a failure, values are masked without asking the store

log = logging.getLogger("sealtrail.privacy")


class KeyStore(Protocol):
    def pseudonyms(self, identifiers: Collection[Identifier], *, create: bool) -> dict[Identifier, str]: ...


class Pseudonyms:
    """Safe across threads and fork. It takes no lock, which a fork could leave held."""

    def __init__(
        self,
        open_store: Callable[[], KeyStore],
        timeout_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._open_store = open_store
        self._timeout_seconds = timeout_seconds
        self._clock = clock
        self._stores: dict[int, KeyStore] = {}
        self._cache: tuple[float, dict[Identifier, str]] = (clock(), {})
        self._retry_at = 0.0
        self._overdue: threading.Thread | None = None
        self._failing = False

    def fetch(self, identifiers: Collection[Identifier]) -> Mapping[Identifier, str]:
        """Returns nothing if the key store is down or slow. The redactor then masks the values."""
        if self._failing and (self._clock() < self._retry_at or (self._overdue and self._overdue.is_alive())):
            return {}
        cache = self.cached()  # taken before asking, so that a late answer expires with this cache
        answers: list[dict[Identifier, str] | Exception] = []

        def ask(store: KeyStore) -> None:
            try:
                answers.append(fetched := store.pseudonyms(identifiers, create=True))
                cache.update(fetched)
            except Exception as error:
                answers.append(error)

        try:
            store = self._stores.get(os.getpid()) or self._stores.setdefault(os.getpid(), self._open_store())
            # A thread, because a frozen server or disk ignores the driver's own time limits.
            asking = threading.Thread(target=ask, args=(store,), name="sealtrail-keys", daemon=True)
            asking.start()
        except Exception as error:
            return self._fail(error)
        asking.join(self._timeout_seconds)
        if not answers:
            self._overdue = asking
            return self._fail(SealtrailError(f"The key store gave no answer in {self._timeout_seconds:g} s."))
        if isinstance(answers[0], Exception):
            return self._fail(answers[0])
        self._failing = False
        return answers[0]

    def cached(self) -> dict[Identifier, str]:
        started, cache = self._cache
        if (now := self._clock()) - started >= CACHE_SECONDS or len(cache) > MAX_CACHED:
            cache = {}
            self._cache = (now, cache)
        return cache

    def _fail(self, error: Exception) -> dict[Identifier, str]:
        self._retry_at = self._clock() + RETRY_SECONDS
        if not self._failing:  # warn once for each outage
            cause = error if isinstance(error, SealtrailError) else type(error).__name__
            log.warning("sealtrail: personal data is masked until the key store answers. %s", cause)
        self._failing = True
        return {}
