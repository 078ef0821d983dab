"""What an agent calls."""

import os
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from msgspec.structs import asdict, replace

from sealtrail.errors import ConfigError, FormatError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.gate import Gate, GateOpener
from sealtrail.guard.stops import Stops
from sealtrail.orders.follows import format_follows
from sealtrail.recorder.calls import Call
from sealtrail.recorder.fields import INHERITED, check_names, new_event, settable
from sealtrail.recorder.sessions import Session, format_hand_off, parent_fields, session_fields
from sealtrail.recorder.timeouts import with_timeout
from sealtrail.recorder.tools import name_of, wrap
from sealtrail.settings.load import load_settings
from sealtrail.settings.sections import SEVERITIES, RecorderSettings, Settings
from sealtrail.writer.connection import shared_redactor
from sealtrail.writer.failures import explain_file_limit
from sealtrail.writer.prepare import check_agent_id
from sealtrail.writer.process import DispatcherPerProcess, dispatcher_opener
from sealtrail.writer.references import handle_name
from sealtrail.writer.values import Converter

if TYPE_CHECKING:
    from sealtrail.policy.screen import Stage

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# `min_severity` drops only these kinds. The rest are evidence of what the agent did or was allowed to do.
_OPTIONAL_KINDS = frozenset({"log", "decision", "state_change", "model_call", "error"})


class Recorder:
    """Records one agent's events. `fields`, here and in each method, are further fields of the event.

    Only a tool call's intent is waited for, as the mode says. Other events are sent in the background.
    """

    def __init__(
        self,
        agent_id: str,
        *,
        config: str | os.PathLike[str] | Settings | None = None,
        mode: Literal["block", "spool", "observe"] | None = None,
        min_severity: Literal["debug", "info", "warning", "error", "critical"] | None = None,
        full_prompts: bool | None = None,
        signing_key_file: str | os.PathLike[str] | None = None,
        guard: bool | str | os.PathLike[str] | GateOpener | None = None,
        **fields: Any,
    ) -> None:
        """`config` is a settings file. The other options override their namesakes under [recorder].

        `guard` overrides `guard.enabled`. A path switches the guard on with that policy file. Inside
        sealtrail it may also be a function that opens another gate, such as one that wraps the guard.
        """
        try:
            check_agent_id(agent_id)
        except FormatError as error:
            raise ConfigError(f"{error}.", fix="Give the recorder its agent's name.") from None
        if not isinstance(full_prompts, bool | None):  # the text "false" would switch it on
            raise ConfigError("`full_prompts` must be True or False.", fix="Correct it in Recorder(...).")
        check_names(fields, INHERITED)
        with explain_file_limit():
            settings = _with_options(
                config if isinstance(config, Settings) else load_settings(config),
                mode=mode,
                min_severity=min_severity,
                full_prompts=full_prompts,
                signing_key_file=Path(signing_key_file) if signing_key_file else None,
            )
            if isinstance(guard, str | os.PathLike):
                own_policy = replace(settings.policy, file=Path(guard).absolute(), follow=False)
                settings = replace(settings, policy=own_policy)
            guarded = settings.guard.enabled if guard is None else guard is not False
            self._agent_id = agent_id
            self._settings = settings
            self._mode = settings.recorder.mode
            self._fields = fields
            self._left_out = SEVERITIES[: SEVERITIES.index(settings.recorder.min_severity)]

            def write_step(event: Event) -> None:  # no `self`: a cycle would delay its collection
                dispatcher.get().write(event, ends=True)

            open_gate = guard if callable(guard) else self._open_guard
            self._stops = self._follow_orders(settings)
            self._gate = open_gate(agent_id, settings, write_step) if guarded else None
            self._dispatcher = dispatcher = self._connect(settings)

    @property
    def agent_id(self) -> str:
        return self._agent_id

    @property
    def mode(self) -> str:
        return self._mode

    def session(
        self, session_id: str | None = None, *, hand_off: str | None = None, **fields: Any
    ) -> Session:
        """Put the events inside the block in one session, and record its start and end.

        Its parent is the session that `hand_off` came from, else another agent's that is open around it.
        """
        check_names(fields, INHERITED)
        parent = parent_fields(hand_off) if hand_off else {}
        own = {"agent_id": self.agent_id, "session_id": session_id or str(uuid.uuid4())}
        return Session(self, self._record, {**parent, **fields, **own})

    def hand_off(self, to_agent: str, *, reason: str = "", **fields: Any) -> str:
        """Record that work goes to another agent. Pass the returned text to that agent's `session`."""
        decision = {"choice": "hand_off", "inputs": {"to_agent": to_agent}, "reason": reason, **fields}
        event = self._event("decision", decision)
        session_id = str(event.get("session_id", ""))
        self._dispatcher.get().write(event)
        return format_hand_off(self.agent_id, session_id)

    @overload
    def tool(
        self, function: F, /, *, name: str | None = None, timeout_seconds: float | None = None, **fields: Any
    ) -> F: ...
    @overload
    def tool(
        self, /, *, name: str | None = None, timeout_seconds: float | None = None, **fields: Any
    ) -> Callable[[F], F]: ...
    def tool(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        timeout_seconds: float | None = None,
        **fields: Any,
    ) -> Any:
        """Decorate a plain or async function. It runs only once its intent is recorded.

        If the guard or a stop order refuses a call, the reason is its result.
        Past `timeout_seconds` the call raises TimeoutError.
        """
        check_names(fields, settable("tool_call"))
        if function is None:
            return partial(self.tool, name=name, timeout_seconds=timeout_seconds, **fields)
        if not callable(function):
            raise TypeError('To name a tool, write @recorder.tool(name="...").')
        timed = function if timeout_seconds is None else with_timeout(function, timeout_seconds)
        return wrap(timed, partial(self.call, name or name_of(function), **fields))

    def shell_tool(self, name: str = "shell", **fields: Any) -> Callable[[str], str]:
        """A tool to give a model, which runs a line of bash in the sandbox. It needs the guard."""
        from sealtrail.recorder.shell import shell_tool  # imported late, so that other agents start faster

        check_names(fields, settable("tool_call"))
        if self._gate is None:
            raise ConfigError("The sandbox needs the guard.", fix="Give the recorder a policy as `guard=`.")
        return shell_tool(name, partial(self.call, name, **fields))

    def call(self, tool_name: str, arguments: Any = None, **fields: Any) -> Call:
        """Record one call. The block runs only once its intent is recorded. A refusal raises RefusedError."""
        event = self._event("tool_call", {"tool_name": tool_name, "arguments": arguments, **fields})
        return Call(self._dispatcher.get, event, gate=self._gate, stops=self._stops)

    def resume(self, intent_id: str, tool_name: str, **fields: Any) -> Call:
        """A call that began in another callback or process, to be finished here. Pass its `duration_ms`.

        In another process also pass its `arguments`, so that their secrets are replaced in its result.
        """
        if not intent_id:
            raise ConfigError("`intent_id` is empty.", fix="Give the one of the call that began.")
        event = self._event("tool_call", {"tool_name": tool_name, **fields})
        if "arguments" in event:
            arguments = Converter().convert(event["arguments"])
            shared_redactor(self._settings).note_intent(self._agent_id, intent_id, arguments)
        return Call(self._dispatcher.get, event, intent_id, gate=self._gate)

    def mask_result(self, result: Any, **fields: Any) -> Any:
        """What the model may see of a tool's result. Where you have the call, prefer its `for_model`."""
        try:
            return self._screen("results", result, fields)
        except RefusedError as refusal:
            return str(refusal)

    def screen_input(self, text: T, **fields: Any) -> T:
        """What the model may see of a user's input. Raises RefusedError if the role's screen blocks it."""
        return self._screen("input", text, fields)

    def screen_answer(self, text: T, **fields: Any) -> T:
        """Return the model's answer. Raises RefusedError if the role's screen blocks it."""
        return self._screen("answers", text, fields)

    def rejected(self, tool_name: str, arguments: Any = None, *, reason: str, **fields: Any) -> None:
        """Record a call that was refused before it ran."""
        call = {"tool_name": tool_name, "arguments": arguments, "rejection_reason": reason}
        event = self._event("tool_call", {**call, "severity": "warning", **fields})
        self._dispatcher.get().write({**event, "execution_status": "rejected"})

    def model_call(self, model: str, **fields: Any) -> None:
        """Record a request to a model. By default `prompt` and `reply` leave only their size and hash."""
        self._record("model_call", {"model": model, **fields})

    def decision(self, choice: Any, *, inputs: Any = None, reason: str = "", **fields: Any) -> None:
        """Record what the agent chose, from what, and why."""
        self._record("decision", {"choice": choice, "inputs": inputs, "reason": reason, **fields})

    def state_change(self, name: str, *, before: Any = None, after: Any = None, **fields: Any) -> None:
        """Record that something the agent keeps or controls has changed."""
        self._record("state_change", {"name": name, "before": before, "after": after, **fields})

    def credential_access(self, *handles: str, granted: bool = True, **fields: Any) -> None:
        """Record that credentials were asked for outside a tool call. Give names, never values."""
        names = [handle_name(handle) if isinstance(handle, str) else handle for handle in handles]
        self._record("credential_access", {"credential_handles_used": names, "granted": granted, **fields})

    def approval(self, approval_id: str, step: str, **fields: Any) -> None:
        """Record a step of an approval that another system runs. The guard records its own."""
        self._record("approval", {"approval_id": approval_id, "step": step, **fields})

    def error(self, error: BaseException | str, **fields: Any) -> None:
        """Record a failure outside a tool call."""
        error_type = "error" if isinstance(error, str) else type(error).__name__
        self._record("error", {"error_type": error_type, "message": error, "severity": "error", **fields})

    def log(self, message: str, **fields: Any) -> None:
        """Record a line of text."""
        self._record("log", {"message": message, **fields})

    def flush(self) -> None:
        """Wait for all recorded so far. Raises UnavailableError if any is late, or lost since last time."""
        self._dispatcher.get().flush()

    def close(self) -> None:
        """Deliver what is left and end the stream. It also happens once it is dropped, and at exit."""
        if self._stops:
            self._stops.close()
        self._dispatcher.close()
        if self._gate:
            self._gate.close()

    async def aflush(self) -> None:
        await _in_thread(self.flush)

    async def aclose(self) -> None:
        await _in_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        if self._stops and self._stops.reader.state == "starting":  # so that not even the first call waits
            await _in_thread(self._stops.reader.wait)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _follow_orders(self, settings: Settings) -> Stops | None:
        stops = Stops(settings)
        stops.reader.start()  # now, so that the first call seldom has to wait for it
        return stops

    def _follows(self) -> Callable[[], bytes] | None:
        """What tells operators that this agent obeys stop orders, and which policy it enforces."""
        if self._stops is None:
            return None
        reader, gate = self._stops.reader, self._gate
        kind = "off" if gate is None else "published" if self._settings.policy.follow else "file"
        source = getattr(gate, "policy_source", None)  # not the gate: a cycle would keep the recorder open
        return lambda: format_follows(
            reader.state, kind, source and source.in_force and source.in_force.sha256
        )

    def _connect(self, settings: Settings) -> DispatcherPerProcess:
        opener = dispatcher_opener(self.agent_id, settings, follows=self._follows())
        return DispatcherPerProcess(opener, close_on_sigterm=settings.recorder.close_on_sigterm)

    def _open_guard(self, agent_id: str, settings: Settings, write: Callable[[Event], object]) -> Gate:
        from sealtrail.guard.guard import Guard  # imported late, so that unguarded agents start faster

        return Guard(agent_id, settings, write, self._stops)

    def _screen(self, stage: "Stage", value: T, fields: dict[str, Any]) -> T:
        about = self._event("decision", fields)
        screened: T = self._gate.screen(stage, value, about) if self._gate else value
        return screened

    def _record(self, kind: str, fields: dict[str, Any]) -> None:
        event = self._event(kind, fields)
        if self._gate and kind == "model_call":
            self._gate.spent(event)
        if kind not in _OPTIONAL_KINDS or event.get("severity", "info") not in self._left_out:
            self._dispatcher.get().write(event, ends=kind == "session_end" and self.mode != "observe")

    def _event(self, kind: str, fields: dict[str, Any]) -> Event:
        check_names(fields, settable(kind))
        return new_event(kind, self._agent_id, self._fields, session_fields(self), fields)


def _with_options(settings: Settings, **options: object) -> Settings:
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return replace(settings, recorder=RecorderSettings(**{**asdict(settings.recorder), **given}))
    except ValueError as error:
        raise ConfigError(f"{error}.", fix="Correct it in Recorder(...).") from None


async def _in_thread(work: Callable[[], None]) -> None:
    import asyncio  # slow to import, and loaded already wherever this runs

    await asyncio.to_thread(work)
