"""Tells a call that waits for a reviewer from one that was refused. Both have the status `rejected`.

The guard marks a waiting call in its attributes. The reason's text is ignored, since a model may choose it.
"""

import json
from collections.abc import Mapping

from sealtrail.events.schema import Event

ATTRIBUTE = "sealtrail.awaits_approval"  # its value is the request's id


def awaits_approval(call: Event) -> bool:
    """`attributes` may be JSON text, or parsed."""
    if call.get("execution_status") != "rejected" or call.get("intent_id"):
        return False
    attributes = call.get("attributes")
    if isinstance(attributes, str) and ATTRIBUTE in attributes:
        try:
            attributes = json.loads(attributes)
        except (ValueError, RecursionError):
            return False
    return isinstance(attributes, Mapping) and isinstance(attributes.get(ATTRIBUTE), str)
