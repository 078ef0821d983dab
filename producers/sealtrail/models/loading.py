"""Loads a model on first use, and remembers a failure for a while. Importing this is quick."""

import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from sealtrail.errors import ConfigError, SealtrailError

M = TypeVar("M")

RETRY_SECONDS = 300

# A thread holds this while it loads a model or runs it on one window, and a fork waits for it. Otherwise
# the child could inherit a half-done import, or an onnxruntime lock that no thread of its own will release.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Loader(Generic[M]):
    def __init__(self, load: Callable[[], M], *, title: str, setting: str, extra: str) -> None:
        """The keywords are for messages: what to call the model, where it is chosen, and what to install."""
        self._load, self._title, self._setting, self._extra = load, title, setting, extra
        self._model: M | None = None
        self._failure = ""
        self._retry_at = 0.0

    def get(self, *, retry: bool = False) -> M:
        """Raises ConfigError. With `retry` it tries even if that failed a moment ago."""
        if self._model is not None:
            return self._model
        with lock:
            if self._model is None:
                if self._failure and not retry and time.monotonic() < self._retry_at:
                    raise ConfigError(self._failure)
                try:
                    self._model = self._explained()
                except ConfigError as error:
                    self._failure, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
                    raise
            return self._model

    def _explained(self) -> M:
        try:
            return self._load()
        except SealtrailError:
            raise
        except ImportError as error:
            raise ConfigError(
                f"The {self._title} needs {error.name or 'onnxruntime'}.",
                fix=f"Install sealtrail with its [{self._extra}] extra.",
            ) from None
        except Exception as error:  # each library has errors of its own for a damaged file
            raise ConfigError(
                f"Cannot load the {self._title} ({type(error).__name__}: {error}).",
                fix=f"Download its files again, or set {self._setting} to another.",
            ) from None
