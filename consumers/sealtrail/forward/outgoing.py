"""Turns a Kafka record into what every protocol sends."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.content import SALT_BYTES, content_in, joined
from sealtrail.events.schema import Schema, known_schemas
from sealtrail.events.signing import Headers
from sealtrail.ocsf import Activity, parse_alert
from sealtrail.reader.events import event_row

REQUEST = "approval.requested"  # the type of an announcement that a call waits for a reviewer
_ALERT_TYPES: dict[int, str] = {Activity.CREATE: "alert.created", Activity.CLOSE: "alert.closed"}
_LAST_MS = 2**63 // NS_PER_MS


class Place(NamedTuple):
    partition: Partition
    offset: int
    time_ms: int

    def __str__(self) -> str:
        return f"offset {self.offset} of {self.partition.topic}, partition {self.partition.number}"


class Outgoing(NamedTuple):
    id: str  # a hash of the record's value, so the same in every attempt
    type: str
    time_ms: int
    fields: Mapping[str, Any]
    json: bytes
    place: Place

    @property
    def is_alert(self) -> bool:
        return self.type.startswith("alert.")


def alert_item(value: bytes, place: Place) -> Outgoing | None:
    """None if the record is not a finding."""
    if (alert := parse_alert(value)) is None:
        return None
    time_ms = alert.time if 0 <= alert.time < _LAST_MS else place.time_ms
    kind = _ALERT_TYPES.get(alert.activity_id, "alert.updated")
    return Outgoing(_id(value), kind, time_ms, msgspec.json.decode(value), value, place)


def event_item(
    value: bytes, place: Place, schemas: Mapping[bytes, Schema] | None = None, headers: Headers = None
) -> Outgoing:
    """Give `headers` for a record of the erasable topic, whose content is in one of them."""
    where = {
        "topic": place.partition.topic,
        "partition": place.partition.number,
        "offset": place.offset,
        "broker_time": format_ns(place.time_ms * NS_PER_MS),
    }
    try:
        schema = schema_for(value, schemas or known_schemas())
        row = event_row(joined(schema.read(value), headers), schema) | where
        # Without its salt, the content is the same in every copy of a retried event.
        value += b"".join(header[1 + SALT_BYTES :] for header in content_in(headers))
    except FormatError as error:
        # No redactor has seen these bytes, so only their size and place are sent.
        row = {"kind": "undecodable", "cause": str(error), "size_bytes": len(value), **where}
        value = msgspec.json.encode(row)
    return Outgoing(_id(value), f"event.{row['kind']}", place.time_ms, row, msgspec.json.encode(row), place)


def _id(value: bytes) -> str:
    return hashlib.sha256(value).hexdigest()[:32]
