"""Keeps only the hash of the content that the policy's `hashed_tools` and `hashed_fields` name.

    [hashed: sha256:HEX]    HEX is the SHA-256 of SALT ‖ 0x0A ‖ the value as it would have been recorded

A text is hashed as it is, and any other value as compact JSON with sorted keys.
"""

import hashlib
from collections.abc import Collection, Iterator

import msgspec

from sealtrail.events.content import ENVELOPE_FIELDS
from sealtrail.events.schema import Event, schema_of
from sealtrail.policy.privacy import ContentRules
from sealtrail.writer.values import Json

_OF_A_TOOL = ("arguments", "result_summary", "rejection_reason", "recipients", "attributes")
_OWN = "sealtrail."  # attributes that sealtrail sets, and reads again


def hashed_fields(event: Event, rules: ContentRules, salt: str) -> Iterator[tuple[str, Json]]:
    """Each field of a prepared event that changes, with its new value. That of a JSON field is parsed."""
    json_fields = schema_of(event["kind"]).json_fields
    of_tool = _OF_A_TOOL if rules.hashes_tool(event) else ()
    for name, given in event.items():
        is_whole = name in of_tool or name in rules.hashed_fields
        if name in ENVELOPE_FIELDS or not given or not (is_whole or name in json_fields):
            continue
        value = msgspec.json.decode(given) if name in json_fields else given
        if value in ({}, None):  # which stands for no arguments
            continue
        if not is_whole:
            if (hashed := _within(value, rules.hashed_fields, salt)) != value:
                yield name, hashed
        elif name == "attributes":  # which must stay an object
            yield (
                name,
                {key: item if key.startswith(_OWN) else _mark(item, salt) for key, item in value.items()},
            )
        else:
            yield name, [_mark(value, salt)] if isinstance(given, list) else _mark(value, salt)


def _within(value: Json, names: Collection[str], salt: str) -> Json:
    if isinstance(value, dict):
        return {
            key: _mark(item, salt) if key.casefold() in names else _within(item, names, salt)
            for key, item in value.items()
        }
    return [_within(item, names, salt) for item in value] if isinstance(value, list) else value


def _mark(value: Json, salt: str) -> str:
    data = value.encode() if isinstance(value, str) else msgspec.json.encode(value, order="sorted")
    digest = hashlib.sha256(b"%b\n%b" % (salt.encode(), data))
    return f"[hashed: sha256:{digest.hexdigest()}]"
