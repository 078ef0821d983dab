"""A sealed event as the flat JSON object that every reading command prints."""

import math
from typing import Any

import msgspec

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.chain.manifest import Manifest
from sealtrail.events.schema import Event, Schema
from sealtrail.reader.archive import SealedRecord

MAX_JSON_DEPTH = 100


def event_row(event: Event, schema: Schema) -> dict[str, Any]:
    row = {"kind": event["kind"], **event}
    for name, value in event.items():
        if isinstance(value, float) and not math.isfinite(value):
            row[name] = str(value)
    for name in schema.json_fields:
        row[name] = parse_json_field(event[name])
    if isinstance(event.get("timestamp"), int):
        row["timestamp"] = format_ns(event["timestamp"])
    return row


def place_row(manifest: Manifest, sealed: SealedRecord) -> dict[str, Any]:
    return {
        "topic": manifest.log.topic,
        "partition": manifest.log.partition,
        "generation": manifest.log.generation,
        "offset": sealed.record.offset,
        "broker_time": format_ns(sealed.record.time_ms * NS_PER_MS),
        "record_hash": sealed.link.hex(),
        "previous_hash": sealed.previous_link.hex(),
    }


def parse_json_field(text: str) -> Any:
    """The value, or the text as it is where a producer wrote something that is no ordinary JSON."""
    if not text:
        return None
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
    return text if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _too_deep(value) else value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        containers = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        )
        level = [child for children in containers for child in children]
    return bool(level)
