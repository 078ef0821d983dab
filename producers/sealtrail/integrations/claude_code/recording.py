"""Records one hook."""

import logging
import os
import time
from contextlib import AbstractContextManager, chdir, nullcontext, suppress
from typing import Any

from msgspec.structs import replace
from platformdirs import user_state_path

from sealtrail.errors import FormatError, RefusedError, UnavailableError
from sealtrail.guard.stops import Stops
from sealtrail.integrations.claude_code.hook_input import BEFORE, DENIED, FAILED, ToolHook
from sealtrail.integrations.claude_code.open_calls import OpenCall, OpenCalls
from sealtrail.recorder import Call, Recorder
from sealtrail.settings.sections import Settings
from sealtrail.writer.process import DispatcherPerProcess, dispatcher_opener

MAX_KAFKA_SECONDS = 10
MAX_APPROVAL_SECONDS = 5
_CLOSE_SECONDS = 2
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
        """The tool has run, so the orders are read only if the guard asks for the published policy."""
        return Stops(settings)


def record_hook(hook: ToolHook, agent_id: str, settings: Settings) -> dict[str, Any] | None:
    """Record the hook as the mode demands, or raise. Return the JSON to answer Claude Code with, if any."""
    kafka = replace(settings.kafka, timeout_seconds=min(settings.kafka.timeout_seconds, MAX_KAFKA_SECONDS))
    wait_seconds = min(settings.approvals.wait_seconds, MAX_APPROVAL_SECONDS)
    settings = replace(
        settings, kafka=kafka, approvals=replace(settings.approvals, wait_seconds=wait_seconds)
    )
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
        _finish(_begun_call(recorder, hook, open_calls.take(hook)), hook)
        _confirm(recorder)
        response = hook.members.get("tool_response")
        if (masked := recorder.mask_result(response)) is response:
            return None
        return {"hookSpecificOutput": {"hookEventName": hook.event, "updatedToolOutput": masked}}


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
