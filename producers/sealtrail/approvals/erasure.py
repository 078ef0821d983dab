"""Finds the requests whose frozen values name a person."""

import json
import re
from collections.abc import Collection, Iterator, Mapping

from sealtrail.approvals.store import Requests
from sealtrail.policy.arguments import parts_of
from sealtrail.privacy.personal import normal_phone, normal_text
from sealtrail.privacy.view import fold


def requests_about(requests: Requests, typed: Collection[str], pseudonyms: Collection[str]) -> list[str]:
    """By pseudonym, and by the text itself, as a call made while the key store was away has only masks."""
    spelled = re.compile(rf"(?<!\w)(?:{'|'.join(map(_spellings, typed))})(?!\w)")
    return [
        request.approval_id
        for request in requests.each()
        if request.frozen is not None
        and (
            any(code in (request.marks or "") for code in pseudonyms)
            or any(spelled.search(normal_text(fold(text))) for text in _texts(request.frozen))
        )
    ]


def _spellings(identifier: str) -> str:
    text = normal_text(fold(identifier))
    if re.fullmatch(r"[0-9 ()+.-]{7,}", text) and (digits := normal_phone(text).lstrip("+")):
        return "1?" + "[ ().-]{0,3}".join(digits)
    return re.escape(text)


def _texts(frozen: str) -> Iterator[str]:
    for part in parts_of(json.loads(frozen)):
        if isinstance(part, Mapping):
            yield from part
        elif isinstance(part, str | int):
            yield str(part)
