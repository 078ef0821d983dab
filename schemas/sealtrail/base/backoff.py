"""Waiting: longer after each failure, and no longer than a deadline for a call that may hang."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Backoff:
    """The pauses between attempts. Each is twice the one before, up to `longest_seconds`."""

    first_seconds: float
    longest_seconds: float
    _last_seconds: float = field(default=0, init=False)

    def next_pause(self) -> float:
        self._last_seconds = min(2 * self._last_seconds or self.first_seconds, self.longest_seconds)
        return self._last_seconds

    def reset(self) -> None:
        """Call this after a success."""
        self._last_seconds = 0


def call_with_deadline(call: Callable[[], T], seconds: float) -> T:
    """Return or raise what `call` does. After `seconds`, raise TimeoutError and leave it running."""
    outcome: Future[T] = Future()
    threading.Thread(target=_settle, args=(outcome, call), name="sealtrail-call", daemon=True).start()
    try:
        return outcome.result(seconds)
    finally:
        del outcome  # as in `_settle`


def _settle(outcome: Future[T], call: Callable[[], T]) -> None:
    try:
        outcome.set_result(call())
    except BaseException as error:
        outcome.set_exception(error)
        # The error refers to this frame. A cycle would keep a failed Kafka client open until a collection.
        del outcome
