"""Splitting an event into envelope and content, and joining them again."""

import json
from hashlib import sha256
from io import BytesIO

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.chain.keys import SigningKey
from sealtrail.errors import FormatError
from sealtrail.events.codec import MAX_EVENT_BYTES, decode, encode
from sealtrail.events.content import CONTENT_HEADER, ENVELOPE_FIELDS, join, joined, split
from sealtrail.events.schema import kinds, schema_of
from sealtrail.events.signing import find_signer, sign_event
from sealtrail.policy.decisions import Decision
from tests.support.content import seeded_event

FIELDS = {"type": "map", "values": ["string", {"type": "array", "items": "string"}]}
KEY = SigningKey("agent", bytes(32))
REQUEST = "12345678-1234-1234-1234-123456789abc"
DECISION = json.loads(
    Decision(1, REQUEST, "approved", "a" * 64, "b" * 64, "lead+0123abcd", 1, 2).message().split(b"\n")[1]
) | {"signature": "c" * 128}


def call(**fields):
    required = {"event_id": "e", "agent_id": "a", "timestamp": 1, "execution_status": "started"}
    return {"kind": "tool_call", "tool_name": "pay", **required, **fields}


def header_of(**fields):
    """As a producer with an Avro library writes it."""
    fastavro.schemaless_writer(buffer := BytesIO(), FIELDS, fields)
    return b"\x01" + bytes(16) + buffer.getvalue()


def whole(kind):
    event = seeded_event(kind, "leak") | {"event_id": "e", "agent_id": "a", "timestamp": 1}
    return event | {name: json.dumps(event[name]) for name in schema_of(kind).json_fields}


@pytest.mark.parametrize("kind", kinds())
def test_every_content_field_leaves_the_value_and_comes_back(kind):
    value, header = split(event := whole(kind))
    assert b"leak" not in value
    assert join(decode(value), [header]) == decode(encode(event))
    content = {field["name"] for field in schema_of(kind).fields} - ENVELOPE_FIELDS
    assert fastavro.schemaless_reader(BytesIO(header[17:]), FIELDS) == {name: event[name] for name in content}


def test_the_salt_is_new_each_time_and_an_event_without_content_has_no_header():
    (value, one), (again, other) = (split(call(arguments="1")) for _ in range(2))
    assert (value == again, one[17:] == other[17:], one == other) == (True, True, False)
    assert split(call(arguments="", recipients=[])) == (encode(call()), None)


def test_a_locked_field_stays_in_the_value():
    value, header = split(call(arguments='{"sum":5}', purpose="rent"), ["arguments"])
    assert (decode(value)["arguments"], b"sum" in header) == ('{"sum":5}', False)
    assert join(decode(value), [header])["purpose"] == "rent"


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ({"sealtrail.approval": DECISION}, True),
        ({"sealtrail.awaits_approval": REQUEST}, True),
        ({"sealtrail.approval": "leak"}, False),
        ({"sealtrail.approval": DECISION | {"note": "leak"}}, False),
        ({"sealtrail.approval": DECISION | {"reviewer": "a leak"}}, False),
        ({"sealtrail.approval": DECISION | {"version": ["leak"]}}, False),
        ({"sealtrail.awaits_approval": f"{REQUEST} leak"}, False),
    ],
)
def test_the_envelope_keeps_an_approval_only_in_its_exact_shape(attributes, kept):
    value, header = split(event := call(attributes=json.dumps({"note": "leak", **attributes})))
    assert b"leak" not in value
    assert json.loads(decode(value)["attributes"] or "{}") == (attributes if kept else {})
    assert join(decode(value), [header])["attributes"] == event["attributes"]


@pytest.mark.parametrize(
    "fields",
    [
        {"arguments": 5},
        {"arguments": ["leak"]},
        {"recipients": "leak"},
        {"recipients": ("leak",)},
        {"attributes": ["leak"]},
        {"purpose": "\ud800"},
        {"unknown": "leak"},
        {"arguments": "x" * (MAX_EVENT_BYTES + 5000)},
    ],
    ids=lambda fields: repr(fields)[:30],
)
def test_what_cannot_be_encoded_cannot_be_split(fields):
    with pytest.raises(FormatError):
        split(call(**fields))


GOOD = header_of(purpose="rent")
REFUSED = {
    "an envelope field": [header_of(tool_name="read")],
    "an empty envelope field": [header_of(intent_id="other")],
    "the kind": [header_of(kind="log")],
    "a locked field": [header_of(arguments='{"sum":1}')],
    "another request": [header_of(attributes='{"sealtrail.awaits_approval":"other"}')],
    "no request": [header_of(attributes="{}")],
    "a wrong type": [header_of(recipients="ann")],
    "two headers": [GOOD, GOOD],
    "a name twice": [GOOD[:17] + b"\x04" + GOOD[18:-1] * 2 + b"\0"],
    "no fields": [header_of()],
    "more bytes": [GOOD + b"\0"],
    "fewer bytes": [GOOD[:-1]],
    "no bytes": [b""],
    "a later version": [b"\x02" + GOOD[1:]],
    "not UTF-8": [GOOD.replace(b"rent", b"ren\xff")],
}


@pytest.mark.parametrize("headers", REFUSED.values(), ids=REFUSED)
def test_a_header_never_changes_or_hides_an_envelope(headers):
    held = json.dumps({"sealtrail.awaits_approval": REQUEST})
    envelope = decode(encode(call(arguments='{"sum":900}', attributes=held)))
    assert join(envelope, [GOOD]) == envelope | {"purpose": "rent"}
    with pytest.raises(FormatError):
        join(envelope, headers)
    assert joined(envelope, [(CONTENT_HEADER, header) for header in headers]) == envelope


def test_a_null_header_and_a_field_of_a_later_release_are_passed_over():
    envelope = decode(encode(call()))
    headers = [(CONTENT_HEADER, None), (CONTENT_HEADER, header_of(later="x", purpose="rent"))]
    assert joined(envelope, headers) == envelope | {"purpose": "rent"}


@given(st.integers(17, len(GOOD)), st.binary(max_size=12))
def test_any_bytes_leave_the_envelope_as_it_is(position, junk):
    envelope = decode(encode(call()))
    event = joined(envelope, [(CONTENT_HEADER, GOOD[:position] + junk)])
    assert all(event[name] == envelope[name] for name in ENVELOPE_FIELDS & envelope.keys())


def test_a_signature_covers_the_content_and_whether_there_is_any():
    value, header = split(call(arguments="1"))
    right, wrong = sha256(header).digest(), sha256(GOOD).digest()
    (_, with_content), (_, without) = sign_event(KEY, value, header), sign_event(KEY, value)
    accepted = [
        (signature, hashes)
        for signature in (with_content, without)
        for hashes in ([], [right], [wrong], [right, right])
        if find_signer(signature, value, [KEY.public], hashes)
    ]
    assert accepted == [(with_content, [right]), (without, [])]
