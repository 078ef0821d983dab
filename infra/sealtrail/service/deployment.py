"""What every service is given: the deployment that it works on, and who is acting."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from sealtrail.settings.sections import Settings


class Progress(Protocol):
    """Starts a piece of long work, and gives a function to call with each amount that is done."""

    def __call__(
        self, title: str, total: int | None = None
    ) -> AbstractContextManager[Callable[[int], None]]: ...


def _no_progress(title: str, total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _: None)


def _log(text: str) -> None:
    logging.getLogger("sealtrail").warning("%s", text)


@dataclass(frozen=True)
class Deployment:
    """The front end supplies `warn` and `progress`, for what a person should see while a service works."""

    settings: Settings
    warn: Callable[[str], None] = _log
    progress: Progress = _no_progress
    reload_settings: Callable[[], Settings] | None = None  # for a process that outlasts an edit of the file


@dataclass(frozen=True)
class Actor:
    """Who is acting. The name is as the front end gives it, and is sealed with the act."""

    name: str
