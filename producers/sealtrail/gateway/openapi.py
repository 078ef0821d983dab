"""The gateway's OpenAPI description."""

from typing import Any

import msgspec

from sealtrail.gateway.admission import AGENT_KINDS, JSON, PROTOBUF
from sealtrail.gateway.json_events import MAX_KEY_CHARS, model_of
from sealtrail.gateway.limits import MAX_EVENTS_PER_REQUEST

_REFUSALS = {
    "400": "The request is malformed.",
    "401": "The token is missing or unknown.",
    "403": "The token may not speak for that agent, or for so many.",
    "408": "The body came too slowly.",
    "413": "The body is too large, packed or unpacked, or holds too many events.",
    "415": "The content type or encoding is not supported.",
    "429": "The token is over its rate. Send the same request again after Retry-After.",
    "503": "Kafka did not acknowledge every event. Send the same request again after Retry-After.",
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "New for each request, and the same on its retries.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_CHARS},
}


def description() -> dict[str, Any]:
    events, schemas = msgspec.json.schema_components(
        [model_of(kind) for kind in AGENT_KINDS], ref_template="#/components/schemas/{name}"
    )
    schemas |= {
        "Event": {"oneOf": list(events)},
        "Receipt": _text_in("event_id"),
        "Problem": _text_in("message"),
    }
    record = _operation(
        "recordEvents",
        "Record one event or a list. For a tool call, send an intent (`started`), run the tool only after a "
        "200, then send an outcome whose `intent_id` is the `event_id` that came back.",
        _one_or_many("Event"),
        _one_or_many("Receipt"),
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "sealtrail gateway", "version": "1"},
        "security": [{"token": []}],
        "paths": {
            "/v1/events": {"post": {**record, "parameters": [_KEY]}},
            "/v1/logs": {"post": _otlp("exportLogs", "resourceLogs")},
            "/v1/traces": {"post": _otlp("exportTraces", "resourceSpans")},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(name: str, about: str, request: Any, reply: Any, *other_types: str) -> dict[str, Any]:
    def content(schema: Any) -> dict[str, Any]:
        return {JSON: {"schema": schema}, **{other: {} for other in other_types}}

    refusals = {
        code: {"description": text, "content": content(_ref("Problem"))} for code, text in _REFUSALS.items()
    }
    return {
        "operationId": name,
        "description": f"{about} The body may have `Content-Encoding: gzip`.",
        "requestBody": {"required": True, "content": content(request)},
        "responses": {
            "200": {"description": "Kafka has acknowledged.", "content": content(reply)},
            **refusals,
        },
    }


def _otlp(name: str, key: str) -> dict[str, Any]:
    sources = {"type": ["array", "null"], "items": {"type": "object"}}
    request = {
        "type": "object",
        "properties": {key: sources},
        "anyOf": [{"required": [key]}, {"maxProperties": 0}],
    }
    reply = {"type": "object", "properties": {"partialSuccess": {"type": "object"}}}
    return _operation(name, "OTLP/HTTP, as OpenTelemetry specifies it.", request, reply, PROTOBUF)


def _one_or_many(name: str) -> dict[str, Any]:
    return {"oneOf": [_ref(name), {"type": "array", "items": _ref(name), "maxItems": MAX_EVENTS_PER_REQUEST}]}


def _text_in(key: str) -> dict[str, Any]:
    return {"type": "object", "required": [key], "properties": {key: {"type": "string"}}}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}
