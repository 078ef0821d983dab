"""What an OpenTelemetry log record or span is as an event. Ingest and the gateway both go by this."""

from contextlib import suppress
from typing import Any, TypeGuard

from sealtrail.base.times import format_ns
from sealtrail.errors import FormatError
from sealtrail.events.schema import Event, kinds
from sealtrail.ingest.agent_logs import Row, from_agent_log, is_agent_log, severity_of
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.ingest.harmless import is_label
from sealtrail.ingest.lines import check_values, count_values, parse_json
from sealtrail.ingest.otlp import OtlpRecord
from sealtrail.ingest.rows import read_field, to_event
from sealtrail.writer.values import add_member, utf8_text

# Each field's attributes, best first. A record's own come before its resource's.
_CONTEXT = {
    "agent_id": ("gen_ai.agent.id", "agent_id", "agent.id", "gen_ai.agent.name", "service.name"),
    "session_id": ("gen_ai.conversation.id", "session_id", "session.id"),
    "agent_role": ("agent_role", "agent.role"),
    "agent_version": ("gen_ai.agent.version", "agent_version", "service.version"),
    "deployment_env": ("deployment.environment.name", "deployment.environment", "deployment_env"),
    "on_behalf_of": ("enduser.id", "user.id"),
}
_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "tool_call": {
        "tool_name": ("gen_ai.tool.name",),
        "tool_call_id": ("gen_ai.tool.call.id",),
        "arguments": ("gen_ai.tool.call.arguments",),
        "result_summary": ("gen_ai.tool.call.result",),
        "execution_status": ("execution_status",),
        "rejection_reason": ("rejection_reason",),
        "credential_handles_used": ("credential_handles_used",),
        "cost_usd": ("cost_usd",),
    },
    "model_call": {
        "model": ("gen_ai.response.model", "gen_ai.request.model"),
        "provider": ("gen_ai.provider.name", "gen_ai.system"),
        "tokens_in": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "tokens_out": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "prompt": ("gen_ai.input.messages", "gen_ai.prompt"),
        "reply": ("gen_ai.output.messages", "gen_ai.completion"),
        "cost_usd": ("cost_usd",),
    },
}
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")


def check_packed_values(entries: list[OtlpRecord]) -> None:
    """Limit the values in all embedded JSON texts together, or each could hold as many as a document."""
    count = 0
    for entry in entries:
        for value in (entry.body, entry.attributes.get("gen_ai.tool.call.arguments")):
            if _is_packed(value):
                count += count_values(utf8_text(value).encode())
                check_values(count)


def entry_event(entry: OtlpRecord, conversations: ConversationFilter, captured: str = "imported") -> Event:
    return conversations.apply(to_event(to_row(entry), captured), "span" if entry.is_span else "record")


def to_row(entry: OtlpRecord) -> Row:
    """A row for `to_event`. Whatever gets no field is kept in `attributes`."""
    attributes = dict(entry.attributes)
    context = _context(entry, attributes)
    body = _unpacked(entry.body)
    details = dict(entry.details)
    if isinstance(body, dict) and _is_event(body):
        row = _stated({**_missing_from(body, context), **_present(body)})
        details["name"] = entry.name
    elif kind := _gen_ai_kind(entry):
        row = {**context, **_gen_ai_fields(kind, entry, attributes)}
        details.update(name=entry.name, body=entry.body, error=entry.error)
    elif "tool_name" in attributes and not entry.is_span:
        row = _stated({**context, "event": entry.name or None, "message": entry.body, **attributes})
        attributes = {}
    else:
        row = {**context, "kind": "log", "name": entry.name, "duration_ms": entry.duration_ms}
        row["message"] = entry.error if entry.is_span else entry.body
    if not isinstance(own := row.get("attributes", {}), dict):
        raise FormatError("`attributes` must be an object")
    if source := {name: value for name, value in {"resource": entry.resource, **details}.items() if value}:
        add_member(attributes, "otel", source)
    row["attributes"] = dict(own)
    for name, value in attributes.items():
        add_member(row["attributes"], name, value)
    return row


def _context(entry: OtlpRecord, attributes: dict[str, Any]) -> Row:
    context: Row = {
        "agent_id": "unknown_service",  # OpenTelemetry's own default
        "timestamp": None if entry.time_ns is None else format_ns(entry.time_ns),
        "severity": "error" if entry.error is not None else severity_of(entry.level),
        "trace_id": entry.trace_id,
        "span_id": entry.span_id,
    }
    context |= _take("log", _CONTEXT, dict(entry.resource))
    return _present(context | _take("log", _CONTEXT, attributes))


def _is_event(body: dict[str, Any]) -> bool:
    return body.get("kind") in kinds() or any(
        name in body for name in ("agent_id", "tool_name", "agent", "event")
    )


def _missing_from(body: dict[str, Any], context: Row) -> Row:
    """The fields of `context` that the body lacks, under sealtrail's names or a log's."""
    overridden = {"agent_id": "agent", "severity": "level"} if is_agent_log(body) else {}
    return {name: value for name, value in context.items() if body.get(overridden.get(name, name)) is None}


def _stated(fields: Row) -> Row:
    is_call = "tool_name" in fields or "execution_status" in fields
    if is_agent_log(fields) or not (is_call or "kind" in fields):
        return from_agent_log(fields)
    return fields


def _gen_ai_kind(entry: OtlpRecord) -> str | None:
    operation = entry.attributes.get("gen_ai.operation.name")
    if operation == "execute_tool" or (operation is None and "gen_ai.tool.name" in entry.attributes):
        return "tool_call"
    # A log record about a model's call would count its span's tokens twice.
    return "model_call" if operation in _MODEL_OPERATIONS and entry.is_span else None


def _gen_ai_fields(kind: str, entry: OtlpRecord, attributes: dict[str, Any]) -> Row:
    row = {"kind": kind, "duration_ms": entry.duration_ms, **_take(kind, _FIELDS[kind], attributes)}
    name_in_span = entry.name.partition(" ")[2] or "unknown"  # a span is named "execute_tool web_search"
    if kind == "model_call":
        return {"model": name_in_span if is_label(name_in_span) else "unknown", **row}
    error = entry.error or attributes.get("error.type")
    failed = entry.error is not None or error is not None
    row["arguments"] = _unpacked(row.get("arguments"))
    status = "failure" if failed else "success"
    return {"tool_name": name_in_span, "execution_status": status, "result_summary": error, **row}


def _take(kind: str, sources: dict[str, tuple[str, ...]], attributes: dict[str, Any]) -> Row:
    """Moves the attributes that fit their fields."""
    row: Row = {}
    for name, keys in sources.items():
        for key in keys:
            if name not in row and attributes.get(key) not in (None, ""):
                with suppress(FormatError):
                    row[name] = read_field(kind, name, attributes[key])
                    del attributes[key]
    return row


def _unpacked(value: Any) -> Any:
    """SDKs without structured attributes write objects as JSON text."""
    if _is_packed(value):
        with suppress(FormatError):
            return parse_json(utf8_text(value).encode())
    return value


def _is_packed(value: Any) -> TypeGuard[str]:
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def _present(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None}
