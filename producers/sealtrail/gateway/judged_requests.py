"""Reads the bodies of POST /v1/calls and POST /v1/screen."""

from typing import Any, Literal, NamedTuple, get_args

from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.gateway.admission import GatewayRequest, admit
from sealtrail.gateway.json_events import MAX_KEY_CHARS, read_event
from sealtrail.gateway.limits import HttpError
from sealtrail.guard.gate import Remote, Unnamed
from sealtrail.guard.workspace import MAX_PATH_CHARS
from sealtrail.ingest.agent_logs import ARGUMENT_NAMES
from sealtrail.ingest.lines import parse_json
from sealtrail.writer.prepare import MAX_NAME_BYTES

Stage = Literal["input", "results", "errors", "answers"]
NOT_IN_A_CALL = ("intent_id", "rejection_reason", "result_summary", "duration_ms", "cost_usd", "captured")
_NAMES = ("session_id", "tool_name", "parent_agent_id", "parent_session_id")


class _RemoteUnnamed(Remote, Unnamed):
    pass


class ProposedCall(NamedTuple):
    intent: Event  # with the arguments as the tool will get them
    recorded_arguments: Any  # without the conversations that they hold


class Text(NamedTuple):
    stage: Stage
    value: Any
    about: Event


def identity_of(request: GatewayRequest, route: str) -> bytes:
    request.require_json()
    if not 1 <= len(key := request.idempotency_key or "") <= MAX_KEY_CHARS:
        raise HttpError(
            400,
            f"Send an Idempotency-Key of 1 to {MAX_KEY_CHARS} characters: "
            "a new one for each request, and the same on its retries.",
        )
    return ascii((route, key)).encode()


def read_call(request: GatewayRequest, identity: bytes) -> ProposedCall:
    row = _object(request)
    for name, only in {"kind": "tool_call", "execution_status": "started"}.items():
        if row.setdefault(name, only) != only:
            raise FormatError(f"`{name}` must be {only}, or be left out")
    if given := [name for name in NOT_IN_A_CALL if row.get(name) is not None]:
        raise FormatError(f"a call that has yet to run has no `{given[0]}`")
    cwd = row.pop("working_directory", None) or ""
    if not isinstance(cwd, str) or len(cwd) > MAX_PATH_CHARS:
        raise FormatError(f"`working_directory` must be text of up to {MAX_PATH_CHARS:,} characters")
    # Any unknown key becomes an attribute, so the guard would allow a call whose arguments it never saw.
    if row.get("arguments") is None and (misnamed := [name for name in ARGUMENT_NAMES if row.get(name)]):
        raise FormatError(f"it has `{misnamed[0]}`, but the guard reads only `arguments`")
    given_arguments = {} if row.get("arguments") is None else row["arguments"]
    is_named = isinstance(given_arguments, dict)
    arguments = Remote(given_arguments) if is_named else _RemoteUnnamed(args=given_arguments)
    arguments.cwd, arguments.not_checked = cwd, set()
    intent = _admitted(request, {**row, "arguments": dict(arguments)}, identity)
    return ProposedCall({**intent, "arguments": arguments}, intent["arguments"])


def read_text(request: GatewayRequest, identity: bytes) -> Text:
    row = _object(request)
    if (stage := row.pop("stage", "results")) not in get_args(Stage):
        raise FormatError(f"`stage` must be one of {', '.join(get_args(Stage))}")
    if "value" not in row:
        raise FormatError("it has no `value` to screen")
    value = row.pop("value")
    as_call = {"kind": "tool_call", "execution_status": "success", "tool_name": row.get("tool_name") or "-"}
    about = _admitted(request, row | as_call, identity)
    about["event_id"] = about.get("intent_id")  # a flag names the call that its text came from
    if not row.get("tool_name"):
        del about["tool_name"]
    return Text(stage, value, about)


def _object(request: GatewayRequest) -> dict[str, Any]:
    if not isinstance(row := parse_json(request.body), dict):
        raise FormatError("it is not one JSON object")
    return row


def _admitted(request: GatewayRequest, row: dict[str, Any], identity: bytes) -> Event:
    event = read_event(row)
    if long := [name for name in _NAMES if len(event.get(name, "")) > MAX_NAME_BYTES]:
        raise FormatError(f"`{long[0]}` is longer than {MAX_NAME_BYTES:,} characters")
    # Only the guard may say how a call was judged.
    own = event["attributes"] or {}
    event["attributes"] = {name: value for name, value in own.items() if not name.startswith("sealtrail.")}
    try:
        return admit(request.conversations.apply(event, "event"), request.caller, request.limiter, identity)
    except HttpError as error:
        raise HttpError(error.status, f"The request was refused: {error}. Nothing was recorded.") from None
