"""What Claude Code writes to a hook's standard input."""

import json
from typing import Any, BinaryIO, NamedTuple

from sealtrail.errors import FormatError

MAX_INPUT_MIB = 32
BEFORE, SUCCEEDED, FAILED, DENIED = "PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionDenied"
TOOL_EVENTS = (BEFORE, SUCCEEDED, FAILED, DENIED)
PROMPT, ANSWER = "UserPromptSubmit", "Stop"
TEXT_EVENTS = {PROMPT: "prompt", ANSWER: "last_assistant_message"}  # each with the member that has its text
_ADVICE = "Give it the JSON object of one Claude Code hook."


class ToolHook(NamedTuple):
    event: str
    session_id: str
    tool_name: str
    tool_use_id: str
    tool_input: Any
    members: dict[str, Any]


class TextHook(NamedTuple):
    event: str
    session_id: str
    text: Any


def read_hook(stream: BinaryIO) -> ToolHook | TextHook | None:
    """None for an event that has neither a tool call nor a text to screen."""
    data = stream.read((MAX_INPUT_MIB << 20) + 1)
    if len(data) > MAX_INPUT_MIB << 20:
        raise FormatError(f"The hook's input is larger than {MAX_INPUT_MIB} MiB.", fix="Make smaller calls.")
    try:
        members = json.loads(data)  # unlike msgspec it takes the lone surrogates that JavaScript writes
    except (ValueError, RecursionError):
        raise FormatError(f"The hook's input is not JSON, or is nested too deeply. {_ADVICE}") from None
    if not isinstance(members, dict):
        raise FormatError(f"The hook's input is not an object. {_ADVICE}")
    if (event := _text(members, "hook_event_name", required=True)) not in TOOL_EVENTS:
        text = members.get(TEXT_EVENTS[event]) if event in TEXT_EVENTS else None
        return TextHook(event, str(members.get("session_id") or ""), text) if text else None
    return ToolHook(
        event,
        _text(members, "session_id"),
        _text(members, "tool_name", required=True),
        _text(members, "tool_use_id"),
        members.get("tool_input"),
        members,
    )


def _text(members: dict[str, Any], name: str, *, required: bool = False) -> str:
    value = "" if members.get(name) is None else members[name]
    if not isinstance(value, str) or (required and not value):
        raise FormatError(f"`{name}` in the hook's input is missing or not text. {_ADVICE}")
    return value
