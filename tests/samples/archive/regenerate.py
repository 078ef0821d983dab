"""Writes the sample archive again: `python -m tests.samples.archive.regenerate`.

Every release must verify and read the archive in `v1/`, so once format 1 is released it never changes.
The events are made up, and the keys' seeds are public.
"""

import json
import shutil
from pathlib import Path

from click.testing import CliRunner

from sealtrail.base.times import to_ns
from sealtrail.cli.main import main
from sealtrail.events.codec import encode
from sealtrail.events.schema import SHARED_FIELDS, Schema, kinds, schema_of
from sealtrail.events.signing import sign_event
from tests.verify.builder import EVENTS, KEY, NEXT_KEY, STRANGER, Chain, hour, write

SAMPLE = Path(__file__).parent / "v1"
CONTROL, ALERTS = "sealtrail.control", "sealtrail.alerts.allowlist"


def made_up(field):
    match field["type"]:
        case "string" if field.get("content") == "json":
            return '{"query": "café ☕", "limit": [1, 2.5, null]}'
        case "string":
            return f"example {field['name']}"
        case {"type": "array"}:
            return ["first", "zweite Straße"]
        case {"type": "enum", "symbols": symbols}:
            return symbols[1]
        case "boolean" | ["null", "boolean"]:
            return True
        case "double" | ["null", "double"]:
            return 0.25
        case "long" | ["null", "long"]:
            return 7
    return field.get("default")


def event(kind, number):
    fields = {field["name"]: made_up(field) for field in schema_of(kind).fields}
    identity = {"event_id": f"event-{number}", "agent_id": "agent", "stream_seq": number}
    return encode({**fields, **identity, "kind": kind, "timestamp": to_ns(hour(0)) + 123_456_789 + number})


def schema_with(name, *fields):
    shared = schema_of("log").fields[:SHARED_FIELDS]
    return Schema(json.dumps({"type": "record", "name": name, "fields": [*shared, *fields]}).encode())


def chains():
    # No release has this schema, so only the archive's copy can decode its event.
    stored_only = schema_with("Visit", {"name": "place", "type": "string"})
    topics = (EVENTS, CONTROL, ALERTS)
    signed = event("tool_call", 100)
    name, signature = sign_event(STRANGER, signed)
    headers = ((name.encode(), signature), (b"empty", b""), (b"null", None), (b"null", b"\xff"))
    busy = Chain(0, topics=topics, partition_count=2)
    busy.seal(*(event(kind, number) for number, kind in enumerate(kinds()))).seal()
    quiet = Chain(1, topics=topics, partition_count=2).seal()
    quiet.schemas[stored_only.prefix] = stored_only
    quiet.seal(stored_only.prefix + b"\x0avisit\x0aagent\0\0\0\0\0\x08home")
    control = Chain(topic=CONTROL, content="control", topics=topics).seal(event("operator_action", 0)).seal()
    alerts = Chain(topic=ALERTS, content="alerts", topics=topics).seal().seal(b'{"class_uid":2004}')
    live_pin = busy.live_pin(5)
    for chain in (busy, quiet, control, alerts):
        chain.key = NEXT_KEY
    junk = [None, b"", {"key": None, "value": b"not Avro"}, b"\xc3\x01unknown!", signed[:40]]
    busy.seal(*junk, {"headers": headers, "value": signed}, undelivered=2)
    return [busy, quiet.seal(), control.seal(), alerts.seal()], live_pin


def regenerate():
    shutil.rmtree(SAMPLE, ignore_errors=True)
    sealed, live_pin = chains()
    bucket, keys = write(SAMPLE / "bucket", *sealed), SAMPLE / "keys.pub"
    keys.write_text(
        f"{KEY.public.format()} until=2026-01-01T02:30:00Z\n"
        f"{NEXT_KEY.public.format()} from=2026-01-01T02:30:00Z\n"
    )
    pins = [live_pin, *(chain.pin() for chain in sealed)]
    (SAMPLE / "pin.txt").write_bytes("\n".join(pin.format() for pin in pins).encode())
    printed = CliRunner().invoke(main, ["cat", str(bucket), "--key", str(keys)], catch_exceptions=False)
    (SAMPLE / "events.jsonl").write_bytes(printed.stdout_bytes)


if __name__ == "__main__":
    regenerate()
