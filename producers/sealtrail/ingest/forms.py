"""Tells which form a document has, and reads its events."""

from typing import Any

from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.ingest import otlp
from sealtrail.ingest.agent_logs import from_agent_log, is_agent_log
from sealtrail.ingest.conversations import BY_DEFAULT, ConversationFilter
from sealtrail.ingest.rows import to_event
from sealtrail.ingest.telemetry import check_packed_values, entry_event


def events_of(document: dict[str, Any], conversations: ConversationFilter = BY_DEFAULT) -> list[Event]:
    """All or nothing: a line that was refused can be mended and sent again without repeating a record."""
    if otlp.is_export(document):
        events = []
        check_packed_values(entries := otlp.read_export(document))
        for number, entry in enumerate(entries, 1):
            try:
                events.append(entry_event(entry, conversations))
            except FormatError as error:
                raise FormatError(f"in its record {number}, {error}") from None
        return events
    if otlp.is_flat_record(document):
        return [entry_event(otlp.read_flat_record(document), conversations)]
    if is_agent_log(document):
        return [conversations.apply(to_event(from_agent_log(document)), "line")]
    return [conversations.apply(to_event(document), "event")]
