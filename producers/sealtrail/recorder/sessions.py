"""Sessions. The current one is a context variable, so each thread and task has its own."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Self
from urllib.parse import quote, unquote

from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.guard.stops import note_hand_off
from sealtrail.writer.failures import report_unrecorded

# Each recorder's open session, the innermost last. Two agents in one process do not share a session.
_current: ContextVar[MappingProxyType[object, Event]] = ContextVar(
    "sealtrail_sessions", default=MappingProxyType({})
)
_HAND_OFF_VERSION = "1"


def session_fields(owner: object) -> Event:
    return _current.get().get(owner, {})


def _enclosing_parent(agent_id: str) -> Event:
    """A session that starts inside another agent's session has that one as its parent."""
    inner = next(reversed(list(_current.get().values())), None)
    if inner is None:
        return {}
    if inner["agent_id"] == agent_id:
        return {name: inner[name] for name in ("parent_agent_id", "parent_session_id") if name in inner}
    return {"parent_agent_id": inner["agent_id"], "parent_session_id": inner["session_id"]}


class Session:
    """Made by `Recorder.session`. Use it in `with` or `async with`. Neither end waits for Kafka."""

    def __init__(self, owner: object, record: Callable[[str, dict[str, Any]], None], fields: Event) -> None:
        self._owner = owner
        self._record = record
        self._fields = fields

    @property
    def session_id(self) -> str:
        return str(self._fields["session_id"])

    def __enter__(self) -> Self:
        self._outer = _current.get()
        others = {owner: fields for owner, fields in self._outer.items() if owner is not self._owner}
        named = "parent_agent_id" in self._fields
        fields = self._fields if named else {**_enclosing_parent(self._fields["agent_id"]), **self._fields}
        note_hand_off(fields)
        self._inner = MappingProxyType({**others, self._owner: fields})
        self._started = time.perf_counter()
        _current.set(self._inner)
        try:
            self._record("session_start", {})
        except BaseException:
            _current.set(self._outer)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        outcome = "success" if error is None else f"failure: {type(error).__name__}"
        duration_ms = (time.perf_counter() - self._started) * 1000
        # A generator may end in another context than it began in. That context keeps its own session.
        found = _current.get()
        _current.set(self._inner)
        try:
            self._record("session_end", {"outcome": outcome, "duration_ms": duration_ms})
        except Exception as problem:  # the work is done, and nothing here may change its result
            report_unrecorded("a session's end", problem)
        finally:
            _current.set(self._outer if found is self._inner else found)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.__exit__(_, error, __)


def format_hand_off(agent_id: str, session_id: str) -> str:
    """The text that tells another process whose work it takes over: `1:AGENT:SESSION`, percent-encoded."""
    return ":".join(
        quote(part, safe="", errors="replace") for part in (_HAND_OFF_VERSION, agent_id, session_id)
    )


def parent_fields(hand_off: str) -> Event:
    match hand_off.strip().split(":") if isinstance(hand_off, str) else None:
        case [version, agent_id, session_id] if version == _HAND_OFF_VERSION and agent_id:
            return {"parent_agent_id": unquote(agent_id), "parent_session_id": unquote(session_id)}
        case [version, _, _, *_] if version.isdecimal() and version != _HAND_OFF_VERSION:
            raise FormatError("`hand_off` comes from a newer sealtrail.", fix="Upgrade this one.")
    raise FormatError(
        "`hand_off` is not what recorder.hand_off(...) returned.", fix="Pass that text unchanged."
    )
