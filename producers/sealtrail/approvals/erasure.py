"""Finds the requests whose frozen values name a person."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from sealtrail.approvals.store import ApprovalStore


def requests_about(requests: ApprovalStore, matches: Callable[[Mapping[str, Any]], bool]) -> list[str]:
    """By pseudonym, and by the text itself, as a call made while the key store was away has only masks."""
    return [
        request.approval_id
        for request in requests.each()
        if request.frozen is not None
        and matches({"call": json.loads(request.frozen), "marks": request.marks})
    ]
