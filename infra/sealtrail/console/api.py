"""What a route is written with. Its checks and its OpenAPI description both follow from its declaration."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar, get_type_hints

from msgspec import Meta, Struct

from sealtrail.console.users import User
from sealtrail.errors import unknown_cursor
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.settings.sections import ConsoleRole

MAX_PAGE_ITEMS = 1000
_MAX_POSITION_DIGITS = 9

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Any])


class Input(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a route is given: its path parameters, and its query or JSON body."""


class Paged(Input, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ITEMS)] = 100
    cursor: Annotated[str, Meta(max_length=1000, description="`next` of the page before.")] | None = None


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None = None  # the cursor of the following page


class Problem(Struct):
    """The body of every answer that is an error."""

    problem: str
    fix: str
    code: str


@dataclass(frozen=True)
class Download:
    name: str
    content_type: str
    content: bytes | Path


def page_of(items: Iterable[T], given: Paged) -> Page[T]:
    """Pages by position, and takes no more from `items` than it needs."""
    start = position_of(given.cursor)
    end = start + given.limit
    found = list(islice(items, start, end + 1))
    return Page(found[: given.limit], str(end) if len(found) > given.limit else None)


def position_of(cursor: str | None) -> int:
    cursor = cursor or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= _MAX_POSITION_DIGITS):
        raise unknown_cursor()
    return int(cursor)


class Shared:
    """What lasts as long as the console, such as a cache. Each thing is opened when it is first needed."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._locks: dict[object, threading.Lock] = {}
        self._opened: dict[object, Any] = {}
        self._cleanup = ExitStack()

    def __call__(self, factory: Callable[[Deployment], AbstractContextManager[T]]) -> T:
        with self._locks.setdefault(factory, threading.Lock()):
            if factory not in self._opened:
                self._opened[factory] = self._cleanup.enter_context(factory(self._deployment))
        opened: T = self._opened[factory]
        return opened

    def close(self) -> None:
        self._cleanup.close()


@dataclass(frozen=True)
class Call:
    deployment: Deployment
    user: User
    origin: str  # of the console, as browsers see it
    shared: Shared

    @property
    def actor(self) -> Actor:
        return self.deployment.reader or Actor(self.user.name)


@dataclass(frozen=True)
class Route:
    area: str
    method: str
    path: str
    roles: tuple[ConsoleRole, ...]  # any one of them is enough
    reading: bool  # whether the console records the call. An act is recorded by its service.
    handler: Callable[..., Any]
    takes: type[Input] | None
    gives: Any

    @property
    def name(self) -> str:
        return self.handler.__name__


class Routes(list[Route]):
    """The routes of one area. A handler takes a `Call`, and perhaps an `Input` named `given`."""

    def __init__(self, area: str) -> None:
        self._area = area

    def get(self, path: str, *roles: ConsoleRole, reading: bool = True) -> Callable[[Handler], Handler]:
        return self._adding("GET", path, roles, reading)

    def post(self, path: str, *roles: ConsoleRole, reading: bool = False) -> Callable[[Handler], Handler]:
        return self._adding("POST", path, roles, reading)

    def _adding(
        self, method: str, path: str, roles: tuple[ConsoleRole, ...], reading: bool
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            hints = get_type_hints(handler, include_extras=True)
            takes, gives = hints.get("given"), hints["return"]
            self.append(Route(self._area, method, path, roles, reading, handler, takes, gives))
            return handler

        return add
