"""Reads the current OpenTelemetry span. Only a program that has imported OpenTelemetry can have one."""

import sys

from sealtrail.events.schema import Event


def trace_fields() -> Event:
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return {}
    return {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
