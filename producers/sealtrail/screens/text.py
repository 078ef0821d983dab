"""Screens the texts in a value, for hidden characters and with the model. It never raises."""

import hashlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from sealtrail.errors import ConfigError
from sealtrail.models.loading import Loader, lock
from sealtrail.policy.screen import Screen
from sealtrail.screens.findings import Finding, not_screened
from sealtrail.screens.hidden import find_hidden, revealed

if TYPE_CHECKING:
    from sealtrail.screens.classifier import Classifier

MAX_REMEMBERED_SCORES = 4096


class InjectionModel:
    """Safe across threads and fork. It loads on first use."""

    def __init__(self, model: str, labels: tuple[str, ...]) -> None:
        self.loader = Loader(
            partial(_load, model, labels),
            title=f"screen's model {model}",
            setting="the screen's `model`",
            extra="screen",
        )
        self._scores: dict[bytes, float] = {}  # by hash: a conversation repeats its texts in every turn

    def score(self, text: str, seconds: float) -> float:
        """The highest score of any window. Past `seconds` it raises TimeoutError, even during a download."""
        key = hashlib.sha256(text.encode()).digest()
        if (score := self._scores.get(key)) is None:
            result: Future[float] = Future()
            work = partial(self._read, text, time.monotonic() + seconds, result)
            threading.Thread(target=work, name="sealtrail-screen", daemon=True).start()
            score = result.result(seconds)
            if len(self._scores) >= MAX_REMEMBERED_SCORES:
                self._scores.clear()
            self._scores[key] = score
        return score

    def _read(self, text: str, deadline: float, result: Future[float]) -> None:
        try:
            classifier, highest = self.loader.get(), 0.0
            with lock:
                windows = list(classifier.windows(text))
            for window in windows:
                with lock:
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    highest = max(highest, classifier.score(window))
            result.set_result(highest)
        except Exception as error:
            result.set_exception(error)


@cache
def injection_model(model: str, labels: tuple[str, ...]) -> InjectionModel:
    """One serves the whole process."""
    return InjectionModel(model, labels)


def screen_text(value: Any, screen: Screen, seconds: float) -> list[Finding]:
    """`value` is plain JSON. Its texts are read as one, so that orders split over fields are seen whole."""
    text = "\n".join(dict.fromkeys(_texts(value)))
    findings = find_hidden(text)
    if screen.model and text.strip():
        findings += _ask_model(text, screen, seconds)
    return findings


def _ask_model(text: str, screen: Screen, seconds: float) -> list[Finding]:
    if len(text) > screen.max_chars or len(text := revealed(text)) > screen.max_chars:
        return [not_screened(f"it is longer than {screen.max_chars:,} characters")]
    try:
        score = injection_model(screen.model, screen.labels).score(text, seconds)
    except ConfigError as error:
        return [not_screened("the screen's model does not load", str(error))]
    except TimeoutError:
        return [not_screened(f"the screen's model took longer than {seconds:g} s")]
    except Exception as error:  # onnxruntime's share no base class, and may quote the input
        return [not_screened("the screen's model failed", type(error).__name__)]
    if score < screen.threshold:
        return []
    return [Finding("injection", "it looks like a prompt injection", round(score, 3))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _texts(item)


def _load(model: str, labels: tuple[str, ...]) -> "Classifier":
    from sealtrail.screens.classifier import Classifier

    return Classifier(model, labels)
