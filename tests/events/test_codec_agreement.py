"""The kernel's encoder agrees with the plain one or gives up, and the decoder agrees with fastavro."""

import json
from contextlib import suppress
from enum import StrEnum
from io import BytesIO

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealtrail.errors import FormatError
from sealtrail.events.codec import _encode_plainly, _ordinary_encoder, decode, encode
from sealtrail.events.schema import PREFIX_BYTES, Schema, kinds, schema_of
from sealtrail.kernel import WHY_ABSENT
from tests.events.test_codec import CALL, sample

TEXTS = st.text(max_size=8) | st.builds(str.__mul__, st.sampled_from("aé"), st.integers(30, 1100))
PRIMITIVES = {
    "string": TEXTS,
    "long": st.integers(-(2**63), 2**63 - 1),
    "double": st.floats(),
    "boolean": st.booleans(),
}
ODD_VALUES = [None, True, 0, 1, 2**63, -(2**63) - 1, 1.0, "", "info", "\ud800", b"a", ["a"], [1], ("a",), {}]


def values_of(avro):
    match avro:
        case ["null", other]:
            return st.none() | values_of(other)
        case {"type": "array"}:
            return st.lists(TEXTS, max_size=3)
        case {"type": "enum", "symbols": symbols}:
            return st.sampled_from(symbols)
        case {"type": primitive}:
            return values_of(primitive)
    return PRIMITIVES[avro]


def events_of(kind):
    needed, optional = {"kind": st.just(kind)}, {}
    for field in schema_of(kind).fields:
        (optional if "default" in field else needed)[field["name"]] = values_of(field["type"])
    return st.fixed_dictionaries(needed, optional=optional)


def whole(kind):
    return {"kind": kind, **{field["name"]: sample(field["type"]) for field in schema_of(kind).fields}}


@settings(max_examples=60)
@given(st.one_of(map(events_of, kinds())))
@pytest.mark.slow
def test_ordinary_events_give_the_same_bytes_and_fields(event):
    schema = schema_of(event["kind"])
    value = _encode_plainly(event, schema)
    assert _ordinary_encoder(schema).write(event) == (None if WHY_ABSENT else value)
    assert_read_as_by_fastavro(schema, value)


def assert_read_as_by_fastavro(schema, value):
    event = schema.read(value)
    theirs = fastavro.schemaless_reader(BytesIO(value[PREFIX_BYTES:]), schema.parsed)
    assert repr(event) == repr({**theirs, "kind": schema.kind})  # repr also compares order, types and NaN


@pytest.mark.parametrize("kind", kinds())
def test_an_odd_or_missing_field_is_written_alike_or_left_to_the_plain_writer(kind):
    schema, event = schema_of(kind), whole(kind)
    for name in [*event.keys() - {"kind"}, "unknown"]:
        without = {other: value for other, value in event.items() if other != name}
        odd_values = [*ODD_VALUES, StrEnum("Level", ["info"]).info]
        for changed in (without, *({**event, name: odd} for odd in odd_values)):
            if (value := _ordinary_encoder(schema).write(changed)) is not None:
                assert value == _encode_plainly(changed, schema)


@pytest.mark.parametrize("kind", kinds())
def test_damage_at_any_byte_is_refused_or_read_as_by_fastavro(kind):
    schema, good = schema_of(kind), encode(whole(kind))
    puts = [b"", b"\0", b"\1", b"\2", b"\4", b"\x7e", b"\x80", b"\x80\0", b"\x81\1", b"\xfe" * 9 + b"\1"]
    for at in range(PREFIX_BYTES, len(good) + 1):
        for value in (good[:at], *(good[:at] + put + good[at + 1 :] for put in puts)):
            with suppress(FormatError):
                assert_read_as_by_fastavro(schema, value)


def test_events_share_no_list():
    decode(encode(CALL))["recipients"].append("someone")
    assert decode(encode(CALL))["recipients"] == []


def test_a_later_release_may_add_a_field_that_one_zero_byte_cannot_fill():
    definition = json.loads(schema_of("log").source)
    definition["fields"].append({"name": "added", "type": "double"})
    schema, buffer = Schema(json.dumps(definition).encode()), BytesIO()
    fastavro.schemaless_writer(buffer, schema.parsed, {**whole("log"), "added": 0.0})
    assert schema.read(schema.prefix + buffer.getvalue()) == {**whole("log"), "added": 0.0}
    with pytest.raises(FormatError):
        schema.read(schema.prefix + buffer.getvalue()[:-1])
