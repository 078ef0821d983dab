"""Events in Confluent's wire format: 0x00, a registry's id for the schema (4 bytes), then Avro."""

import json
from contextlib import suppress
from typing import Any

from sealtrail.errors import FormatError
from sealtrail.events.codec import encode
from sealtrail.events.schema import ID_BYTES, Schema, kinds, schema_of, shape_of

MAX_REGISTERED_BYTES = 64 << 10
# Readers print these beside an event's fields.
_READERS_NAMES = {
    *("kind", "topic", "partition", "generation", "offset", "broker_time", "record_hash", "previous_hash"),
    *("id_conflict", "sealed", "evidence", "outcome"),
}


def names_id(value: bytes) -> bool:
    return len(value) >= ID_BYTES and value[0] == 0


def schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:ID_BYTES], signed=True)


def id_prefix(number: int) -> bytes:
    return number.to_bytes(ID_BYTES)


def registered_schema(text: str) -> Schema | None:
    """A registry's schema as it is to be stored, or None if it is no version of one of our events.

    Registries drop attributes, and whoever registers can add them, so our own files say what holds JSON.
    """
    source = text.encode(errors="replace")
    try:
        if len(source) > MAX_REGISTERED_BYTES or not _is_version(given := Schema(source)):
            return None
        definition = json.loads(source)
        for field, ours in zip(definition["fields"], schema_of(given.kind).fields, strict=False):
            field.pop("content", None)
            if "content" in ours:
                field["content"] = ours["content"]
        schema = Schema(json.dumps(definition, separators=(",", ":")).encode())
        return schema if schema.is_event else None
    except (FormatError, LookupError, TypeError, AttributeError):  # fastavro lets odd names and types pass
        return None


def reframe(value: bytes, schema: Schema) -> bytes:
    """Converts a value to this release's own encoding, which the rules read. Damage is not repaired."""
    if schema.kind not in kinds():
        return value
    ours = schema_of(schema.kind)
    if len(schema.fields) != len(ours.fields):
        with suppress(FormatError):
            event = schema.read(value)
            return encode({"kind": ours.kind, **{f["name"]: event[f["name"]] for f in ours.fields}})
    return ours.prefix + value[ID_BYTES:]


def _is_version(schema: Schema) -> bool:
    """Whether it is a version of one of our schemas. A producer wrote it, so no field may mimic another."""
    if schema.kind not in kinds():
        return False
    ours, names = schema_of(schema.kind).fields, [field["name"].lower() for field in schema.fields]
    if len(set(names)) != len(names) or _READERS_NAMES.intersection(names[len(ours) :]):
        return False
    shared = zip(ours, schema.fields, strict=False)
    added = {field["name"]: shape_of(field) for field in schema.fields[len(ours) :]}
    return all(_symbols(one) == _symbols(other) for one, other in shared) and all(
        added.get(field["name"], shape_of(field)) == shape_of(field)
        for kind in kinds()
        for field in schema_of(kind).fields
    )


def _symbols(field: dict[str, Any]) -> Any:
    return field["type"].get("symbols") if isinstance(field["type"], dict) else None
