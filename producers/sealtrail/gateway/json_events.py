"""POST /v1/events: one event, or a list of them. If one is refused, none is recorded."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec

from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.gateway.admission import AGENT_KINDS, SET_BY_GATEWAY, admit
from sealtrail.gateway.exchange import JSON, Accepted, GatewayRequest
from sealtrail.gateway.limits import check_count
from sealtrail.gateway.models import model_of
from sealtrail.gateway.refusal import HttpError
from sealtrail.ingest.lines import parse_json
from sealtrail.ingest.rows import to_event

MAX_KEY_CHARS = 256


def accept_events(call: GatewayRequest) -> Accepted:
    if call.content_type != JSON:
        raise HttpError(415, f"Send `Content-Type: {JSON}`.")
    key = call.idempotency_key
    if key is not None and not 1 <= len(key) <= MAX_KEY_CHARS:
        raise HttpError(400, f"An Idempotency-Key has 1 to {MAX_KEY_CHARS} characters.")
    document = parse_json(call.body)
    is_batch = isinstance(document, list)
    rows = document if is_batch else [document]
    check_count(len(rows))
    call.allowance.charge(max(0, len(rows) - 1))
    events = []
    for index, row in enumerate(rows):
        identity = None if key is None else ascii(("key", key, index)).encode()
        try:
            event = call.conversations.apply(_event(row), "event")
            events.append(admit(event, call.caller, call.allowance, identity))
        except (FormatError, HttpError) as error:
            status = error.status if isinstance(error, HttpError) else 400
            which = f"Event {index + 1}" if is_batch else "The event"
            raise HttpError(status, f"{which} was refused: {error}. Nothing was recorded.") from None
    if key is not None and (undated := [event for event in events if "timestamp" not in event]):
        # Readers merge only equal events, so a retry must get the time of the first try.
        arrival_ns = call.allowance.first_arrival_ns(hashlib.sha256(ascii(key).encode() + call.body).digest())
        for place, event in enumerate(undated):
            event["timestamp"] = arrival_ns + place  # a list keeps its order
    receipts = [{"event_id": event["event_id"]} for event in events]
    return Accepted(events, msgspec.json.encode(receipts if is_batch else receipts[0]))


def _event(row: Any) -> Event:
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
    known = {name: row[name] for name in model_of(kind).__struct_fields__ if name in row}
    if isinstance(known.get("timestamp"), Decimal):
        del known["timestamp"]
    try:
        msgspec.convert(known, model_of(kind))
    except msgspec.ValidationError as error:
        raise FormatError(str(error).replace("`$.", "`")) from None
    except UnicodeError:
        raise FormatError("a name holds a lone surrogate") from None
    return event
