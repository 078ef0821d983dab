"""The cache's columns: the fields of every kind of event, and where each record was sealed."""

from functools import cache
from typing import Any

from sealtrail.events.schema import Schema, kinds, schema_of

_SQL_TYPES = {
    "string": "VARCHAR",
    "enum": "VARCHAR",
    "long": "BIGINT",
    "double": "DOUBLE",
    "boolean": "BOOLEAN",
}
_ADDED = {
    "timestamp_ns": "BIGINT",
    "other_fields": "JSON",
    "topic": "VARCHAR",
    "partition": "BIGINT",
    "generation": "BIGINT",
    "offset": "BIGINT",
    "broker_time": "TIMESTAMPTZ",
    "record_hash": "VARCHAR",
    "previous_hash": "VARCHAR",
    "content": "VARCHAR",
    "envelope_hash": "BLOB",
    "content_hash": "BLOB",  # null if the content is gone
}


@cache
def types_of(schema: Schema) -> dict[str, str | None]:
    """Each field's SQL type, or None for one that no column could hold."""
    return {field["name"]: _sql_type(field) for field in schema.fields}


@cache
def event_columns() -> dict[str, str]:
    schemas = map(schema_of, ["tool_call", *kinds()])
    return {name: kind for schema in schemas for name, kind in types_of(schema).items() if kind}


@cache
def all_columns() -> dict[str, str]:
    return {"kind": "VARCHAR", **event_columns(), **_ADDED}


def _sql_type(field: dict[str, Any]) -> str | None:
    match field["type"]:
        case "string" if field.get("content") == "json":
            return "JSON"
        case {"type": "long"} if field["name"] == "timestamp":
            return "TIMESTAMPTZ"
        case {"type": "array", "items": "string"}:
            return "VARCHAR[]"
        case str(name) | ["null", str(name)] | {"type": str(name)}:
            return _SQL_TYPES.get(name)
    return None
