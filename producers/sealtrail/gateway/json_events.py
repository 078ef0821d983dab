"""POST /v1/events: one event, or a list of them. If one is refused, none is recorded."""

import hashlib
import secrets
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, defstruct

from sealtrail.errors import FormatError
from sealtrail.events.schema import Event, schema_of
from sealtrail.gateway.admission import AGENT_KINDS, SET_BY_GATEWAY, Accepted, GatewayRequest, admit
from sealtrail.gateway.limits import HttpError, check_count
from sealtrail.ingest.lines import parse_json
from sealtrail.ingest.rows import to_event
from sealtrail.writer.prepare import MAX_AGENT_ID_BYTES, MAX_FIELD_BYTES, field_shapes

MAX_KEY_CHARS = 256
_TIME = "The agent's clock, in the years 1678 to 2261. A number is s, ms, µs or ns since 1970, by its size."
_SPECIAL: dict[str, Any] = {
    **dict.fromkeys(SET_BY_GATEWAY, None),
    "agent_id": Annotated[str, Meta(pattern=r"\S", max_length=MAX_AGENT_ID_BYTES)],
    "timestamp": Annotated[str, Meta(extra_json_schema={"format": "date-time"})] | float,
    "captured": Literal["live", "afterwards"],
    "attributes": dict[str, Any],
}


def accept_events(request: GatewayRequest) -> Accepted:
    request.require_json()
    key = request.idempotency_key
    if key is not None and not 1 <= len(key) <= MAX_KEY_CHARS:
        raise HttpError(400, f"An Idempotency-Key has 1 to {MAX_KEY_CHARS} characters.")
    document = parse_json(request.body)
    is_batch = isinstance(document, list)
    rows = document if is_batch else [document]
    check_count(len(rows))
    request.limiter.charge(max(0, len(rows) - 1))
    events, name = [], key or secrets.token_hex()
    for index, row in enumerate(rows):
        identity = f"('key', {name!a}, {index})".encode()
        try:
            event = request.conversations.apply(read_event(row), "event")
            events.append(admit(event, request.caller, request.limiter, identity))
        except (FormatError, HttpError) as error:
            status = error.status if isinstance(error, HttpError) else 400
            which = f"Event {index + 1}" if is_batch else "The event"
            raise HttpError(status, f"{which} was refused: {error}. Nothing was recorded.") from None
    if key is not None and (undated := [event for event in events if "timestamp" not in event]):
        # Readers merge only equal events, so a retry must get the time of the first try.
        arrival_ns = request.limiter.first_arrival_ns(
            hashlib.sha256(ascii(key).encode() + request.body).digest()
        )
        for place, event in enumerate(undated):
            event["timestamp"] = arrival_ns + place  # a list keeps its order
    receipts = [{"event_id": event["event_id"]} for event in events]
    return Accepted(events, msgspec.json.encode(receipts if is_batch else receipts[0]))


def read_event(row: Any) -> Event:
    if not isinstance(row, dict):
        raise FormatError("it is not a JSON object")
    if (kind := row.get("kind", "tool_call")) not in AGENT_KINDS:
        raise FormatError(f"`kind` must be one of {', '.join(AGENT_KINDS)}")
    for name in SET_BY_GATEWAY:
        if row.get(name) is not None:
            raise FormatError(f"the gateway sets `{name}`, so leave it out")
    if (captured := row.get("captured")) not in (None, "live", "afterwards"):
        raise FormatError("`captured` must be live or afterwards")
    event = to_event({**row, "captured": None}, captured or "live")
    shapes = field_shapes(kind)
    known = {name: value for name, value in row.items() if name in shapes or name == "kind"}
    if isinstance(known.get("timestamp"), Decimal):
        del known["timestamp"]
    try:
        msgspec.convert(known, model_of(kind))
    except msgspec.ValidationError as error:
        raise FormatError(str(error).replace("`$.", "`")) from None
    except UnicodeError:
        raise FormatError("a name holds a lone surrogate") from None
    return event


@cache
def model_of(kind: str) -> type[Struct]:
    """The JSON that an event of this kind takes, for checks and OpenAPI. Other keys become attributes."""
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
