"""What the redactor calls to find names. It loads the model on first use, so importing it is quick."""

import os
import re
import threading
import time
from functools import lru_cache
from typing import TYPE_CHECKING

from sealtrail.errors import ConfigError, FormatError, SealtrailError, UnavailableError
from sealtrail.privacy.ner.spans import name_spans
from sealtrail.privacy.ner.words import classify_words, split_words

if TYPE_CHECKING:
    from sealtrail.privacy.ner.model import Model

MAX_TEXT_CHARS = 100_000
RETRY_SECONDS = 300
MAX_CACHED_TEXTS = 2048
MAX_CACHED_CHARS = 2000

_KEY_CHARS = 32
_TWO_LETTERS = re.compile(r"[^\W\d_][\u0300-\u036f]?[^\W\d_]")

# A thread holds this while it loads the model or runs it on one window, and a fork waits for it. Otherwise
# the child could inherit a half-done import, or an onnxruntime lock that no thread of its own will release.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class NameFinder:
    """Safe across threads and fork. `model` is a name on the Hugging Face hub, or a folder."""

    def __init__(self, model: str) -> None:
        self._name = model
        self._model: Model | None = None
        self._failure = ""
        self._retry_at = 0.0
        self._cached_search = lru_cache(MAX_CACHED_TEXTS)(self._search)

    def load(self) -> None:
        """Load the model now, even if that failed a moment ago, or raise ConfigError."""
        self._loaded(retry=True)

    def find(self, text: str, key: str = "") -> list[tuple[int, int]]:
        """The sorted, separate spans of people's names. It raises a SealtrailError if it cannot search.

        Give a JSON value's `key`: "Jackson" alone is a town, and under "last_name" a person.
        """
        if not _TWO_LETTERS.search(text):
            return []
        if len(text) > MAX_TEXT_CHARS:
            raise FormatError(
                f"A text of {len(text):,} characters is too long to search for names.",
                fix=f"Record at most {MAX_TEXT_CHARS:,} in one string.",
            )
        search = self._cached_search if len(text) <= MAX_CACHED_CHARS else self._search
        if "name" not in key[-_KEY_CHARS:].lower():  # other keys say too little to be worth their cost
            return list(search(text))
        label = f'"{key[-_KEY_CHARS:]}": "'
        spans = search(f'{label}{text}"')
        return [(start - len(label), end - len(label)) for start, end in spans if start >= len(label)]

    def _search(self, text: str) -> list[tuple[int, int]]:
        model = self._model or self._loaded(retry=False)

        def classify(window: list[list[int]]) -> list[tuple[float, float]]:
            try:
                with _lock:
                    return model.classify(window)
            except Exception as error:  # onnxruntime's share no base class, and may quote the input
                raise UnavailableError(
                    f"The name model failed ({type(error).__name__}).",
                    fix="Check privacy.names_model, and that the process has memory to spare.",
                ) from None

        words = split_words(text)
        return name_spans(text, words, classify_words(text, words, model.vocabulary, classify))

    def _loaded(self, *, retry: bool) -> "Model":
        with _lock:
            if self._model is None:
                if self._failure and not retry and time.monotonic() < self._retry_at:
                    raise ConfigError(self._failure)
                try:
                    self._model = _load(self._name)
                except ConfigError as error:
                    self._failure, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
                    raise
            return self._model


def _load(name: str) -> "Model":
    try:
        from sealtrail.privacy.ner.model import Model

        return Model(name)
    except SealtrailError:
        raise
    except ImportError as error:
        raise ConfigError(
            f"privacy.find_names needs {error.name or 'onnxruntime'}.",
            fix="Install sealtrail with its [names] extra.",
        ) from None
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ConfigError(
            f"Cannot load the name model {name} ({type(error).__name__}: {error}).",
            fix="Download its files again, or set privacy.names_model to another.",
        ) from None
