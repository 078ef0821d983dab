"""What an agent calls."""

import os
import uuid
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any, Self, TypeVar, overload

from sealtrail.errors import ConfigError, FormatError, UnavailableError
from sealtrail.events.schema import Event
from sealtrail.privacy import open_redactor
from sealtrail.recorder.calls import Call
from sealtrail.recorder.kafka_sink import KafkaSink
from sealtrail.recorder.preparing import check_agent_id, field_shapes
from sealtrail.recorder.process import ProcessWriter
from sealtrail.recorder.sessions import Session, session_fields
from sealtrail.recorder.tools import name_of, wrap
from sealtrail.settings.kafka import Topics
from sealtrail.settings.loading import load_settings, suggestion
from sealtrail.settings.sections import Settings

F = TypeVar("F", bound=Callable[..., Any])

# A recorder or a session hands these to each of its events whose kind has them.
_INHERITED = frozenset(
    {"agent_role", "agent_version", "deployment_env", "on_behalf_of", "attributes"}
    | {"parent_agent_id", "parent_session_id", "trace_id", "span_id"}
    | {"purpose", "legal_basis", "recipients", "authorization_level"}
)
_OWN = frozenset({"event_id", "agent_id", "stream_id", "stream_seq", "execution_status", "intent_id"})


class Recorder:
    """Records one agent's events. `fields`, here and in each method, are further fields of the event.

    Only a tool call's intent waits for Kafka. Other events are sent in the background.
    """

    def __init__(
        self, agent_id: str, *, config: str | os.PathLike[str] | Settings | None = None, **fields: Any
    ) -> None:
        try:
            check_agent_id(agent_id)
        except FormatError as error:
            raise ConfigError(f"{error}. Give the recorder its agent's name.") from None
        _check_names(fields, _INHERITED)
        self.agent_id = agent_id
        self._fields = fields
        self._dropped_reported = 0
        settings = config if isinstance(config, Settings) else load_settings(config)
        kafka = settings.kafka
        self._writer = ProcessWriter(
            partial(KafkaSink, kafka, Topics(kafka.topic_prefix).events), open_redactor(settings)
        )

    def session(self, session_id: str | None = None, **fields: Any) -> Session:
        """Put the events inside the block in one session, and record its start and end."""
        _check_names(fields, _INHERITED)
        return Session(self, self._record, {**fields, "session_id": session_id or str(uuid.uuid4())})

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **fields: Any) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **fields: Any) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **fields: Any) -> Any:
        """Decorate a plain or async function. It runs only once Kafka has acknowledged its intent."""
        _check_names(fields, _settable("tool_call"))
        if function is None:
            return partial(self.tool, name=name, **fields)
        if not callable(function):
            raise TypeError('To name a tool, write @recorder.tool(name="...").')
        return wrap(function, partial(self.call, name or name_of(function), **fields))

    def call(self, tool_name: str, arguments: Any = None, **fields: Any) -> Call:
        """Record one call. The block runs only once Kafka has acknowledged its intent."""
        event = self._event("tool_call", {"tool_name": tool_name, "arguments": arguments, **fields})
        return Call(self._writer.get, event)

    def rejected(self, tool_name: str, arguments: Any = None, *, reason: str, **fields: Any) -> None:
        """Record a call that was refused before it ran."""
        call = {"tool_name": tool_name, "arguments": arguments, "rejection_reason": reason}
        event = self._event("tool_call", {**call, "severity": "warning", **fields})
        self._writer.get().write({**event, "execution_status": "rejected"})

    def model_call(self, model: str, **fields: Any) -> None:
        """Record a request to a model. Of `prompt` and `reply`, only the size and hash are kept."""
        self._record("model_call", {"model": model, **fields})

    def decision(self, choice: Any, *, inputs: Any = None, reason: str = "", **fields: Any) -> None:
        self._record("decision", {"choice": choice, "inputs": inputs, "reason": reason, **fields})

    def state_change(self, name: str, *, before: Any = None, after: Any = None, **fields: Any) -> None:
        self._record("state_change", {"name": name, "before": before, "after": after, **fields})

    def credential_access(self, *handles: str, granted: bool = True, **fields: Any) -> None:
        """Record that credentials were asked for outside a tool call. Give names, never values."""
        names = [name[6:-1] if name.startswith("$CRED{") and name.endswith("}") else name for name in handles]
        self._record("credential_access", {"credential_handles_used": names, "granted": granted, **fields})

    def approval(self, approval_id: str, step: str, **fields: Any) -> None:
        self._record("approval", {"approval_id": approval_id, "step": step, **fields})

    def error(self, error: BaseException | str, **fields: Any) -> None:
        error_type = "error" if isinstance(error, str) else type(error).__name__
        self._record("error", {"error_type": error_type, "message": error, "severity": "error", **fields})

    def log(self, message: str, **fields: Any) -> None:
        self._record("log", {"message": message, **fields})

    def flush(self) -> None:
        """Wait for everything recorded so far. Raises UnavailableError for losses since the last flush."""
        writer = self._writer.get()
        writer.flush()
        dropped = writer.dropped
        lost, self._dropped_reported = dropped - self._dropped_reported, dropped
        if lost > 0:
            raise UnavailableError(f"Events that Kafka did not acknowledge: {lost}. Check that it is up.")

    def close(self) -> None:
        """Deliver what is left and end the stream. It also happens when the process exits."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _record(self, kind: str, fields: dict[str, Any]) -> None:
        self._writer.get().write(self._event(kind, fields))

    def _event(self, kind: str, fields: dict[str, Any]) -> Event:
        settable = _settable(kind)
        _check_names(fields, settable)
        event: Event = {"kind": kind, "agent_id": self.agent_id}
        for layer in (self._fields, session_fields(self), fields):
            for name, value in layer.items():
                if (
                    name == "attributes"
                    and isinstance(value, Mapping)
                    and isinstance(event.get(name), Mapping)
                ):
                    event[name] = {**event[name], **value}
                elif name in settable and value is not None:
                    event[name] = value
        return event


@cache
def _settable(kind: str) -> frozenset[str]:
    return frozenset(field_shapes(kind)) - _OWN


def _check_names(fields: Mapping[str, Any], known: Collection[str]) -> None:
    for name in fields:
        if name not in known:
            raise TypeError(f"`{name}` is not a field that can be set here. {suggestion(name, known)}")
