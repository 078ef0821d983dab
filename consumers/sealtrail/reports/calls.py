"""The period's calls, in a form whose rows stay small whatever an agent wrote."""

from sealtrail.query import views
from sealtrail.query.large_values import with_short_ids
from sealtrail.query.session import QuerySession

MAX_VALUE_CHARS = 200


def cut_text(text: str) -> str:
    start = f"left({text}, {MAX_VALUE_CHARS})"
    return f"CASE WHEN {start} = {text} THEN {text} ELSE {start} || '...' END"


def calls_of(tables: QuerySession) -> str:
    """As `calls`, with long texts cut. `personal_data_fields` says only whether there are any."""
    events = f"""(
        SELECT * REPLACE (
            {cut_text("purpose")} AS purpose, {cut_text("legal_basis")} AS legal_basis,
            CASE WHEN len(personal_data_fields) > 0 THEN ['some'] ELSE [] END AS personal_data_fields
        ) FROM {with_short_ids("cache.nearby_events")}
    )"""
    return f"(FROM ({views.calls(events)}) WHERE {views.within(tables.snapshot.span)})"
