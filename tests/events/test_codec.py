import json
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.errors import FormatError
from sealtrail.events.codec import decode, encode
from sealtrail.events.schema import PREFIX_BYTES, Schema, kinds, known_schemas, schema_of

CALL = {
    "kind": "tool_call",
    "event_id": "e",
    "agent_id": "a",
    "timestamp": 1,
    "tool_name": "t",
    "execution_status": "success",
}
ACCESS = {"kind": "credential_access", "event_id": "e", "agent_id": "a", "timestamp": 1}
RELEASED = Path(__file__).parents[1] / "samples" / "events-v1.jsonl"
GOOD = encode(CALL)
# After the prefix come "e", "a", two empty texts, stream_seq, timestamp and captured.
STREAM_SEQ, CAPTURED = PREFIX_BYTES + 6, PREFIX_BYTES + 8


def sample(avro):
    match avro:
        case ["null", other]:
            return sample(other)
        case {"type": "array"}:
            return ["one", "二"]
        case {"type": "enum", "symbols": symbols}:
            return symbols[-1]
        case {"type": primitive}:
            return sample(primitive)
    return {"string": "é\0😀", "long": 2**63 - 1, "double": -1.5, "boolean": False}[avro]


def with_byte(position, replacement):
    return GOOD[:position] + replacement + GOOD[position + 1 :]


@pytest.mark.parametrize("kind", kinds())
def test_every_kind_round_trips_whole_and_with_defaults(kind):
    fields = schema_of(kind).fields
    whole = {"kind": kind, **{field["name"]: sample(field["type"]) for field in fields}}
    assert decode(encode(whole)) == whole
    defaults = {field["name"]: field["default"] for field in fields if "default" in field}
    bare = {name: value for name, value in whole.items() if name not in defaults}
    assert decode(encode(bare)) == {**bare, **defaults}


def test_values_of_released_schemas_decode_with_no_archive_at_hand():
    """Running agents and spools still hold such values. The sample has one of each released schema."""
    released = [json.loads(line) for line in RELEASED.read_bytes().splitlines()]
    for entry in released:
        assert entry["event"].items() <= decode(bytes.fromhex(entry["value"])).items()
    assert {bytes.fromhex(entry["value"])[:PREFIX_BYTES] for entry in released} == set(known_schemas())


def test_kinds_agree_on_the_fields_that_they_share():
    seen = {}
    for schema in map(schema_of, kinds()):
        assert schema.fields[:7] == schema_of("tool_call").fields[:7]
        for field in schema.fields:
            form = (field["type"], field.get("content"))
            assert seen.setdefault(field["name"], form) == form, (schema.kind, field["name"])
    assert sorted(schema.kind for schema in known_schemas().values()) == kinds()


def test_what_detectors_need_decodes_alone():
    definition = schema_of("tool_call").definition
    leading = {**definition, "fields": definition["fields"][:13]}
    head = fastavro.schemaless_reader(BytesIO(GOOD[PREFIX_BYTES:]), leading)
    assert GOOD.startswith(b"\xc3\x01")
    assert {"tool_name", "execution_status", "intent_id", "credential_handles_used"} < set(head)
    assert list(head)[-1] == "secret_fingerprints"


@pytest.mark.parametrize(
    "event",
    [
        {**CALL, "stream_seq": 1.9},
        {**CALL, "stream_seq": True},
        {**CALL, "stream_seq": 2**63},
        {**ACCESS, "granted": "private"},
        {**CALL, "private": "private"},
        {**CALL, "tool_name": "private\ud800"},
        {**CALL, "severity": "private\ud800"},
        {**CALL, "recipients": ["private\ud800"]},
        {**CALL, "tool_name": b"private"},
        {**CALL, "cost_usd": "private"},
        {**CALL, "recipients": "private"},
        {**CALL, "execution_status": "private"},
        {**CALL, "execution_status": "private` - at `$.tool_name`"},
        {**CALL, "kind": "private"},
        {**CALL, "arguments": "private" * 200_000},
        {**ACCESS, "kind": "tool_call"},
    ],
)
def test_what_fastavro_would_coerce_or_drop_is_refused_without_its_value(event):
    with pytest.raises(FormatError) as refusal:
        encode(event)
    assert "private" not in str(refusal.value)
    assert refusal.value.__cause__ is None


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "empty"),
        (b"junk", "no known schema"),
        (GOOD + b"\0", "bytes follow"),
        (with_byte(STREAM_SEQ, b"\x80\x00"), "overlong"),
        (with_byte(STREAM_SEQ, b"\xff" * 10 + b"\x01"), "overlong"),
        (with_byte(CAPTURED, b"\x01"), "out of range"),
        (with_byte(PREFIX_BYTES, b"\x01"), "negative"),
        (with_byte(PREFIX_BYTES, b"\xfe" + b"\xff" * 7 + b"\x01"), "cut short"),
        (with_byte(PREFIX_BYTES + 1, b"\xff"), "not UTF-8"),
    ],
)
def test_what_fastavro_would_read_laxly_is_refused(value, cause):
    with pytest.raises(FormatError, match=cause):
        decode(value)


def test_a_value_cut_anywhere_is_refused():
    for size in range(len(GOOD)):
        with pytest.raises(FormatError):
            decode(GOOD[:size])


@given(st.integers(0, len(GOOD) - 1), st.binary(max_size=12))
def test_damage_gives_an_event_or_a_format_error(position, replacement):
    with suppress(FormatError):
        assert decode(with_byte(position, replacement)).keys() == decode(GOOD).keys()


def test_an_older_schema_gets_the_defaults_of_newer_fields_and_a_foreign_one_is_refused():
    def read_with(change):
        definition = json.loads(schema_of("log").source)
        change(definition["fields"])
        schema, buffer = Schema(json.dumps(definition).encode()), BytesIO()
        fastavro.schemaless_writer(buffer, schema.parsed, {"event_id": "e", "agent_id": "a", "timestamp": 1})
        return schema.read(schema.prefix + buffer.getvalue())

    assert read_with(lambda fields: fields.pop()) == read_with(lambda fields: None)
    with pytest.raises(FormatError, match="not one of sealtrail's events"):
        read_with(lambda fields: fields.pop(1))
    with pytest.raises(FormatError, match="not one of sealtrail's events"):
        read_with(lambda fields: fields.append({"name": "x", "type": ["null", "bytes"], "default": None}))
