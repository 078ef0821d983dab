"""POST /v1/logs and /v1/traces. Records that are refused are counted in the reply, and the rest recorded."""

from collections import Counter
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict, MessageToJson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from sealtrail.errors import FormatError
from sealtrail.gateway.admission import admit
from sealtrail.gateway.exchange import JSON, PROTOBUF, Accepted, GatewayRequest
from sealtrail.gateway.limits import MAX_EVENTS_PER_REQUEST
from sealtrail.gateway.refusal import HttpError
from sealtrail.gateway.wire import check_counts
from sealtrail.ingest.lines import parse_json
from sealtrail.ingest.otlp import read_export
from sealtrail.ingest.telemetry import check_packed_values, entry_event


class Signal(NamedTuple):
    key: str
    request: Any
    response: Any
    rejected_field: str


LOGS = Signal(
    "resourceLogs", logs.ExportLogsServiceRequest, logs.ExportLogsServiceResponse, "rejected_log_records"
)
TRACES = Signal(
    "resourceSpans", traces.ExportTraceServiceRequest, traces.ExportTraceServiceResponse, "rejected_spans"
)


def accept_otlp(signal: Signal, call: GatewayRequest) -> Accepted:
    entries = read_export(_document(signal, call), MAX_EVENTS_PER_REQUEST)
    check_packed_values(entries)
    call.allowance.charge(max(0, len(entries) - 1))
    events, problems = [], []
    seen: Counter[str] = Counter()
    for number, entry in enumerate(entries, 1):
        # Exporters send no key, so a record's content is its identity. Twins in one request are both kept.
        seen[content := ascii(entry)] += 1
        identity = f"otlp {seen[content]} {content}".encode() if entry.time_ns else None
        try:
            event = entry_event(entry, call.conversations, "afterwards")
            if event.get("intent_id"):  # OTLP returns no ids, so this is the agent's own
                event["attributes"] = {**(event["attributes"] or {}), "intent_id": event.pop("intent_id")}
            events.append(admit(event, call.caller, call.allowance, identity))
        except (FormatError, HttpError) as error:
            problems.append((number, error))
    response = signal.response()
    if problems:
        number, cause = problems[0]
        message = f"Record {number} was refused: {cause}."
        if not events:  # exporters log an error status, and many ignore a partial success
            raise HttpError(
                cause.status if isinstance(cause, HttpError) else 400, f"{message} Nothing was recorded."
            )
        setattr(response.partial_success, signal.rejected_field, len(problems))
        response.partial_success.error_message = message
    is_json = call.content_type == JSON
    return Accepted(
        events, MessageToJson(response, indent=None).encode() if is_json else response.SerializeToString()
    )


def _document(signal: Signal, call: GatewayRequest) -> dict[str, Any]:
    if call.content_type == JSON:
        document = parse_json(call.body)
        if not isinstance(document, dict) or (document and signal.key not in document):
            raise FormatError(f"it is not an object with `{signal.key}`")
        return {signal.key: document.get(signal.key)}
    if call.content_type != PROTOBUF:
        raise HttpError(415, f"Send `Content-Type: {PROTOBUF}` or `{JSON}`.")
    try:
        check_counts(call.body, signal.request.DESCRIPTOR, MAX_EVENTS_PER_REQUEST)
        document = MessageToDict(signal.request.FromString(call.body), use_integers_for_enums=True)
    except DecodeError:
        raise FormatError(
            "it is not the OTLP protobuf message of this path, or is nested too deeply"
        ) from None
    return document
