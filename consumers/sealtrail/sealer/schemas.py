"""Chooses the schemas that a manifest lists."""

from typing import NamedTuple

from sealtrail.kafka.registry import NoAnswerError
from sealtrail.sealer.context import Context
from sealtrail.sealer.open_segment import MAX_UNKNOWN_SCHEMAS, OpenSegment

MAX_REGISTERED_SCHEMAS = 256  # keeps a manifest within its size


class Listing(NamedTuple):
    sources: dict[bytes, bytes | None]  # by prefix; None if unknown
    more_unknown: bool
    outage: str  # why the registry was not waited for


def list_schemas(context: Context, segment: OpenSegment, *, can_wait: bool) -> Listing:
    """Raises NoAnswerError while waiting is better: "unknown" is locked in for as long as the records."""
    sources = {prefix: context.schemas.get(prefix) for prefix in segment.prefixes}
    unknown = sum(source is None for source in sources.values())
    more, registered, outage = segment.more_unknown_schemas, 0, ""
    for prefix, seen_at in segment.registry_ids():
        if prefix in sources:
            continue
        try:
            schema = context.registry.schema(prefix, seen_at) if context.registry else None
        except NoAnswerError as error:
            if can_wait and not error.overdue:
                raise NoAnswerError(f"{error} Sealing waits for up to registry.seal_wait_seconds.") from None
            schema, outage = None, str(error)
        if schema and registered < MAX_REGISTERED_SCHEMAS:
            sources[prefix], registered = schema.source, registered + 1
        elif unknown < MAX_UNKNOWN_SCHEMAS:
            sources[prefix], unknown = None, unknown + 1
        else:
            more = True
    return Listing(sources, more, outage)
