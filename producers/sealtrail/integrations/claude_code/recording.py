"""Records one hook."""

import logging
import os
import re
import time
from contextlib import AbstractContextManager, chdir, nullcontext, suppress
from typing import Any

from msgspec.structs import replace
from platformdirs import user_state_path

from sealtrail.errors import FormatError, RefusedError, UnavailableError
from sealtrail.guard.stops import Stops
from sealtrail.integrations.claude_code.hook_input import ANSWER, BEFORE, DENIED, FAILED, TextHook, ToolHook
from sealtrail.integrations.claude_code.open_calls import OpenCall, OpenCalls
from sealtrail.recorder import Call, Recorder
from sealtrail.settings.sections import Settings
from sealtrail.writer.process import DispatcherPerProcess, dispatcher_opener

MAX_KAFKA_SECONDS = 10
MAX_APPROVAL_SECONDS = 5
MAX_SCREEN_SECONDS = 7
_CLOSE_SECONDS = 2
_MAX_SHAPE_DEPTH = 16
_SHAPE_NAMES = ("type", "mode", "status")  # their values say which shape a result has
_WORD = re.compile(r"\w{1,32}", re.ASCII)
_CANNOT_MASK = "The prompt holds personal data or a secret, and a hook cannot mask it. Send it without those."
_ATTRIBUTES = {
    "cwd": "cwd",
    "permission_mode": "permission_mode",
    "agent_id": "subagent_id",
    "agent_type": "agent_name",
    "is_interrupt": "is_interrupt",
}

log = logging.getLogger("sealtrail.hook")


class _OneEventRecorder(Recorder):
    """A hook records one event, so it opens no stream: a stream_close each would double the archive."""

    def close(self) -> None:
        self._dispatcher.close(_CLOSE_SECONDS)

    def _connect(self, settings: Settings) -> DispatcherPerProcess:
        opener = dispatcher_opener(self.agent_id, settings, numbered=False, follows=self._follows())
        return DispatcherPerProcess(opener, close_on_sigterm=False)


class _OutcomeRecorder(_OneEventRecorder):
    def _follow_orders(self, settings: Settings) -> Stops:
        """No tool is to run, so the orders are read only if the guard asks for the published policy."""
        return Stops(settings)

    def overhear_answer(self, text: str, session_id: str) -> None:
        """The user has read it already, so it can only be flagged."""
        if self._gate:
            self._gate.overheard("answers", text, self._event("decision", {"session_id": session_id}))


def record_hook(hook: ToolHook, agent_id: str, settings: Settings) -> dict[str, Any] | None:
    """Record the hook as the mode demands, or raise. Return the JSON to answer Claude Code with, if any."""
    kafka = (settings := _in_time(settings)).kafka
    folder = user_state_path("sealtrail").absolute() / "open-calls"
    open_calls = OpenCalls(folder, [kafka.bootstrap_servers, kafka.topic_prefix, agent_id])
    kind = _OneEventRecorder if hook.event == BEFORE else _OutcomeRecorder
    with kind(agent_id, config=settings) as recorder:
        if hook.event == BEFORE:
            with _in_agents_folder(recorder, hook) if settings.guard.enabled else nullcontext():
                intent_id = _begin(recorder, hook)
            try:
                open_calls.add(hook, intent_id)
            except OSError as error:
                log.warning("sealtrail: the outcome will stand alone. Make %s writable: %s.", folder, error)
            return None
        _finish(call := _begun_call(recorder, hook, open_calls.take(hook)), hook)
        answer = _screen_outcome(call, hook)
        try:
            _confirm(recorder)
        except UnavailableError as error:
            if answer is None:
                raise
            # Claude Code ignores the answer of a hook that fails, and would show the model the whole result.
            answer["systemMessage"] = f"sealtrail: the end of this call was not recorded. {error}"
        return answer


def screen_hook(hook: TextHook, agent_id: str, settings: Settings) -> None:
    """Raises RefusedError if a prompt must not reach the model."""
    with _OutcomeRecorder(agent_id, config=_in_time(settings)) as recorder:
        try:
            if hook.event == ANSWER:
                recorder.overhear_answer(hook.text, hook.session_id)
            elif recorder.screen_input(hook.text, session_id=hook.session_id) is not hook.text:
                raise RefusedError(_CANNOT_MASK)
        except RefusedError:
            with suppress(UnavailableError):  # the refusal stands
                _confirm(recorder)
            raise
        _confirm(recorder)


def _in_time(settings: Settings) -> Settings:
    """Shorten every wait, so that the hook ends before its deadline."""
    kafka, approvals, guard = settings.kafka, settings.approvals, settings.guard
    return replace(
        settings,
        kafka=replace(kafka, timeout_seconds=min(kafka.timeout_seconds, MAX_KAFKA_SECONDS)),
        approvals=replace(approvals, wait_seconds=min(approvals.wait_seconds, MAX_APPROVAL_SECONDS)),
        guard=replace(guard, screen_seconds=min(guard.screen_seconds, MAX_SCREEN_SECONDS)),
    )


def _screen_outcome(call: Call, hook: ToolHook) -> dict[str, Any] | None:
    if hook.event == FAILED:
        call.overheard(hook.members.get("error"))
    response, answer = hook.members.get("tool_response"), {}
    try:
        if (shown := call.screen(response)) is response:
            return None
    except RefusedError as refusal:
        shown, answer = _overwritten(response, str(refusal)), {"decision": "block", "reason": str(refusal)}
    return {**answer, "hookSpecificOutput": {"hookEventName": hook.event, "updatedToolOutput": shown}}


def _overwritten(value: Any, reason: str, depth: int = 0) -> Any:
    """With the reason for each text. Claude Code takes a new result only if it has the old one's shape."""
    if depth > _MAX_SHAPE_DEPTH or isinstance(value, str):
        return value and reason
    if isinstance(value, list):
        return [_overwritten(item, reason, depth + 1) for item in value[:1]]
    if not isinstance(value, dict):
        return value
    return {
        name: item
        if name in _SHAPE_NAMES and _WORD.fullmatch(str(item))
        else _overwritten(item, reason, depth + 1)
        for name, item in value.items()
        if _WORD.fullmatch(name)
    }


def _in_agents_folder(recorder: Recorder, hook: ToolHook) -> AbstractContextManager[None]:
    folder = hook.members.get("cwd")
    if not isinstance(folder, str) or not os.path.isdir(folder):
        reason = "`cwd` in the hook's input is no folder, so the guard cannot judge paths."
        call = recorder.call(hook.tool_name, hook.tool_input, **_fields(hook))
        call.reject(reason)
        call.finish()
        with suppress(UnavailableError):  # the refusal stands
            _confirm(recorder)
        raise FormatError(reason)
    return chdir(folder)


def _begin(recorder: Recorder, hook: ToolHook) -> str:
    try:
        return recorder.call(hook.tool_name, hook.tool_input, **_fields(hook)).begin().intent_id
    except RefusedError:
        with suppress(UnavailableError):  # the refusal stands
            _confirm(recorder)
        raise


def _confirm(recorder: Recorder) -> None:
    if recorder.mode != "observe":
        recorder.flush()


def _fields(hook: ToolHook, **attributes: Any) -> dict[str, Any]:
    attributes |= {
        ours: hook.members[theirs] for theirs, ours in _ATTRIBUTES.items() if theirs in hook.members
    }
    return {"session_id": hook.session_id, "tool_call_id": hook.tool_use_id, "attributes": attributes or None}


def _begun_call(recorder: Recorder, hook: ToolHook, begun: OpenCall | None) -> Call:
    duration_ms = hook.members.get("duration_ms")
    if not isinstance(duration_ms, int | float) or not 0 <= duration_ms < 2**53:
        duration_ms = max(0, time.time_ns() - begun.started_ns) / 1e6 if begun else None
    if begun is None:
        fields = {**_fields(hook), "captured": "afterwards"}
        return recorder.call(hook.tool_name, hook.tool_input, duration_ms=duration_ms, **fields)
    fields = _fields(hook) if begun.same_input else _fields(hook, ran_with=hook.tool_input)
    return recorder.resume(
        begun.intent_id, hook.tool_name, arguments=hook.tool_input, duration_ms=duration_ms, **fields
    )


def _finish(call: Call, hook: ToolHook) -> None:
    call.result = response = hook.members.get("tool_response")
    if hook.event == DENIED:
        call.reject(str(hook.members.get("reason") or "Claude Code denied permission."))
    elif hook.event == FAILED:
        call.fail(hook.members.get("error"))
    elif isinstance(response, dict) and (
        response.get("success") is False or response.get("interrupted") or response.get("isError")
    ):
        call.fail(response)
    call.finish()
