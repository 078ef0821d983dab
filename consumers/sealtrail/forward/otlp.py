"""OTLP logs over HTTP, in binary protobuf."""

import re
from collections.abc import Mapping, Sequence

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2 as logs
from urllib3.util import Url

from sealtrail.base.times import NS_PER_MS
from sealtrail.forward.exporter import Exporter, Pause, header_value
from sealtrail.forward.outgoing import REQUEST, Outgoing
from sealtrail.ocsf import Severity, bounded
from sealtrail.settings.sections import ForwardSettings

_SEVERITIES = {
    "debug": logs.SEVERITY_NUMBER_DEBUG,
    "info": logs.SEVERITY_NUMBER_INFO,
    "warning": logs.SEVERITY_NUMBER_WARN,
    "error": logs.SEVERITY_NUMBER_ERROR,
    "critical": logs.SEVERITY_NUMBER_FATAL,
}
_LEVELS = (
    (Severity.INFORMATIONAL, "info"),
    (Severity.LOW, "info"),
    (Severity.MEDIUM, "warning"),
    (Severity.CRITICAL, "critical"),
)
_EVENT_ATTRIBUTES = {
    "gen_ai.agent.id": "agent_id",
    "gen_ai.conversation.id": "session_id",
    "gen_ai.tool.name": "tool_name",
    "gen_ai.tool.call.id": "tool_call_id",
}


class Otlp(Exporter):
    default_path = "/v1/logs"

    def __init__(self, url: Url, secret: str, settings: ForwardSettings) -> None:
        super().__init__(url, secret, settings)
        self._headers = {"Content-Type": "application/x-protobuf"}
        if secret:
            self._headers[settings.otlp_secret_header] = header_value(secret)

    def send(self, items: Sequence[Outgoing], pause: Pause) -> int:
        request = ExportLogsServiceRequest()
        resource = request.resource_logs.add()
        resource.resource.attributes.extend(_attributes({"service.name": "sealtrail"}))
        scope = resource.scope_logs.add()
        scope.scope.name = "sealtrail.forward"
        scope.log_records.extend(map(_log_record, items))
        answer = self._post(request.SerializeToString(), self._headers)
        answer.check()
        response = ExportLogsServiceResponse()
        try:
            if answer.body and "json" in answer.headers.get("Content-Type", ""):
                json_format.Parse(answer.body, response, ignore_unknown_fields=True)
            else:
                response.ParseFromString(answer.body)
        except (DecodeError, json_format.ParseError, ValueError):
            raise answer.failure("not an OTLP answer, so check the URL") from None
        return min(max(response.partial_success.rejected_log_records, 0), len(items))


def _log_record(item: Outgoing) -> logs.LogRecord:
    fields = item.fields
    record = logs.LogRecord(
        time_unix_nano=max(item.time_ms, 0) * NS_PER_MS,
        observed_time_unix_nano=max(item.place.time_ms, 0) * NS_PER_MS,
        event_name=f"sealtrail.{item.type}",
        body=AnyValue(string_value=item.json.decode()),
    )
    if item.is_alert:
        info = fields["finding_info"]
        named = {"sealtrail.alert.id": info["uid"], "sealtrail.alert.rule": info["analytic"]["name"]}
        severity = next((name for level, name in _LEVELS if fields.get("severity_id") == level), "error")
    else:
        named = {attribute: fields.get(field, "") for attribute, field in _EVENT_ATTRIBUTES.items()}
        severity = fields.get("severity", "info" if item.type == REQUEST else "warning")
        record.trace_id = _trace_bytes(fields.get("trace_id", ""), 16)
        record.span_id = _trace_bytes(fields.get("span_id", ""), 8) if record.trace_id else b""
    record.severity_number, record.severity_text = _SEVERITIES[severity], severity.upper()
    record.attributes.extend(_attributes({"log.record.uid": item.id, **named}))
    return record


def _attributes(texts: Mapping[str, str]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(string_value=bounded(text))) for key, text in texts.items() if text
    ]


def _trace_bytes(text: str, size: int) -> bytes:
    """A collector refuses a whole request for one id of the wrong size."""
    return bytes.fromhex(text) if re.fullmatch(rf"[0-9a-fA-F]{{{2 * size}}}", text) else b""
