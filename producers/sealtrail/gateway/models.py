"""The JSON that POST /v1/events takes. Requests are checked, and the OpenAPI text is made, from these."""

from functools import cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, defstruct

from sealtrail.events.schema import schema_of
from sealtrail.gateway.admission import SET_BY_GATEWAY
from sealtrail.writer.prepare import MAX_AGENT_ID_BYTES, MAX_FIELD_BYTES

_TIME = "The agent's clock, in the years 1678 to 2261. A number is s, ms, µs or ns since 1970, by its size."
_SPECIAL: dict[str, Any] = {
    **dict.fromkeys(SET_BY_GATEWAY, None),
    "agent_id": Annotated[str, Meta(pattern=r"\S", max_length=MAX_AGENT_ID_BYTES)],
    "timestamp": Annotated[str, Meta(extra_json_schema={"format": "date-time"})] | float,
    "captured": Literal["live", "afterwards"],
    "attributes": dict[str, Any],
}


@cache
def model_of(kind: str) -> type[Struct]:
    """Other keys are allowed, and become attributes."""
    fields: list[Any] = [("kind", Literal[kind], kind) if kind == "tool_call" else ("kind", Literal[kind])]
    for field in schema_of(kind).fields:
        name = field["name"]
        shape = _SPECIAL[name] if name in _SPECIAL else _type(field)
        doc = _TIME if name == "timestamp" else field["doc"]
        about = Meta(description="Set by the gateway: leave it out." if shape is None else doc)
        if "default" in field or name in ("event_id", "timestamp"):
            optional = shape if shape in (None, Any) else shape | None
            fields.append((name, Annotated[optional, about], None))
        else:
            fields.append((name, Annotated[shape, about]))
    return defstruct(kind.title().replace("_", ""), fields, kw_only=True)


def _type(field: dict[str, Any]) -> Any:
    match field["type"]:
        case "string" if "default" not in field:
            return Annotated[str, Meta(min_length=1)]
        case "string":
            return Any if field["name"] in MAX_FIELD_BYTES else str
        case {"symbols": symbols}:
            return Literal[tuple(symbols)]
        case {"type": "array"}:
            return list[str]
        case ["null", "double"]:
            return float
        case ["null", "long"]:
            return Annotated[int, Meta(ge=0, le=2**53)]
        case "boolean":
            return bool
    return Any
