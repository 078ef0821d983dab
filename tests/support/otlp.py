"""Builds OTLP JSON."""

MOMENT_NS = 1_754_000_000_000_000_000


def value(plain):
    if isinstance(plain, dict):
        return {"kvlistValue": {"values": pairs(plain)}}
    if isinstance(plain, list):
        return {"arrayValue": {"values": [value(item) for item in plain]}}
    return {"intValue": str(plain)} if isinstance(plain, int) else {"stringValue": plain}


def pairs(members):
    return [{"key": key, "value": value(plain)} for key, plain in members.items()]


def logs(*bodies, service="agent-1"):
    records = [{"timeUnixNano": str(MOMENT_NS), "body": value(body)} for body in bodies]
    resource = {"attributes": pairs({"service.name": service})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}


def spans(*items, service="agent-1"):
    resource = {"attributes": pairs({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(items)}]}]}


def tool_span(attributes=None, **fields):
    usual = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    return {
        "name": "execute_tool search",
        "traceId": "ab" * 16,
        "spanId": "cd" * 8,
        "startTimeUnixNano": str(MOMENT_NS),
        "endTimeUnixNano": str(MOMENT_NS + 2_000_000),
        "attributes": pairs(usual | (attributes or {})),
        **fields,
    }
