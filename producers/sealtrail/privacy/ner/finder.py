"""What the redactor calls to find names. It loads the model on first use, so importing it is quick."""

import re
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from sealtrail.errors import FormatError, UnavailableError
from sealtrail.models.loading import Loader, lock
from sealtrail.privacy.ner.spans import name_spans
from sealtrail.privacy.ner.words import classify_words, split_words

if TYPE_CHECKING:
    from sealtrail.privacy.ner.model import Model

MAX_TEXT_CHARS = 100_000
MAX_CACHED_TEXTS = 2048
MAX_CACHED_CHARS = 2000

_KEY_CHARS = 32
_TWO_LETTERS = re.compile(r"[^\W\d_][\u0300-\u036f]?[^\W\d_]")


class NameFinder:
    """Safe across threads and fork. `model` is a name on the Hugging Face hub, or a folder."""

    def __init__(self, model: str) -> None:
        self._loader = Loader(
            partial(_load, model), title=f"name model {model}", setting="privacy.names_model", extra="names"
        )
        self._cached_search = lru_cache(MAX_CACHED_TEXTS)(self._search)

    def load(self) -> None:
        """Load the model now, even if that failed a moment ago, or raise ConfigError."""
        self._loader.get(retry=True)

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
        model = self._loader.get()

        def classify(window: list[list[int]]) -> list[tuple[float, float]]:
            try:
                with lock:
                    return model.classify(window)
            except Exception as error:  # onnxruntime's share no base class, and may quote the input
                raise UnavailableError(
                    f"The name model failed ({type(error).__name__}).",
                    fix="Check privacy.names_model, and that the process has memory to spare.",
                ) from None

        words = split_words(text)
        return name_spans(text, words, classify_words(text, words, model.vocabulary, classify))


def _load(name: str) -> "Model":
    from sealtrail.privacy.ner.model import Model

    return Model(name)
