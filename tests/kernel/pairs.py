"""Runs each part of the kernel and its reference on one input, and fails unless they agree.

Each check takes any bytes, so that the property tests and `make fuzz` can share it.
"""

import json
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import pyarrow as pa

from sealtrail.chain import blocks, tree
from sealtrail.chain.content import CONTENT_HEADER, format_content_record
from sealtrail.chain.links import Record, Records, format_frame
from sealtrail.errors import FormatError
from sealtrail.events import codec, content, decoding
from sealtrail.events.codec import decode, encode
from sealtrail.events.schema import PREFIX_BYTES, kinds, known_decoders, known_schemas, schema_of
from sealtrail.kernel import REFERENCES
from sealtrail.privacy.finders.hints import hint_patterns
from sealtrail.privacy.finders.pattern_set import PatternSet
from sealtrail.query import batches
from sealtrail.reader.records import SealedRecord
from sealtrail.rules import duplicates
from sealtrail.writer import prepare
from tests.events.test_codec_agreement import whole

LINK = bytes(range(32))
SEPARATOR = b"||"  # between the parts of an input
PLAIN_DECODERS = {
    prefix: REFERENCES["Decoder"](schema.forms, {"kind": schema.kind})
    for prefix, schema in known_schemas().items()
}
PICKED = ("kind", "agent_id", "stream_seq", "captured", "recipients", "cost_usd", "granted", "no such field")
# Forms that only other producers' schemas have. A name can repeat, or be that of a constant.
ODD_FORMS = [
    ("a", ["string", "null", "array", ("x", "y"), "boolean", "double"]),
    ("kind", "int"),
    ("a", "string"),
]


def outcome(function, *arguments):
    """As text, which also tells types and order apart, and in which NaN equals itself."""
    try:
        return repr(function(*arguments))
    except FormatError as error:
        return f"refused: {error}"


def agree(function, *arguments):
    assert outcome(function, *arguments) == outcome(REFERENCES[function.__name__], *arguments)


def same_chain(records, max_bytes, max_content_bytes):
    arguments = Records.of(records), LINK, max_bytes, max_content_bytes
    assert blocks.chain_records(*arguments) == REFERENCES["chain_records"](*arguments)


def chaining(data):
    parts = [part or None for part in data.split(SEPARATOR)]
    names = (CONTENT_HEADER, parts[0] or b"")
    records = [
        Record(at, -at, part, tuple(zip(names, parts[at:], strict=False))[: at % 3], part)
        for at, part in enumerate(parts)
    ]
    for limits in ((1 << 20, None), (1 << 20, len(data) // 2), (len(data), 1 << 20)):
        same_chain(records, *limits)


def growing(data):
    size = int.from_bytes(data[:8])
    hashes = data[8:]
    frontier = [hashes[at * 32 :][:32] for at in range(min(size.bit_count(), len(hashes) // 30))]
    agree(tree.grow_frontier, size, frontier, hashes[len(frontier) * 32 :])


def scanning(data):
    count, block = int.from_bytes(data[:1]), data[1:]
    agree(blocks.scan_block, block, count, LINK)
    agree(blocks.block_columns, block, count)
    agree(blocks.hashes_in, block, count)
    agree(blocks.sealed_hashes, block, count)


def scanning_content(data):
    agree(blocks.computed_hashes, data[1:], int.from_bytes(data[:1]))


def reading(value):
    if schema := known_schemas().get(value[:PREFIX_BYTES]):
        assert outcome(schema.read, value) == outcome(PLAIN_DECODERS[schema.prefix].read, value)
    values = [value, EVENTS[0], value]
    assert outcome(decoding.pick_fields, values, known_decoders(), PICKED) == outcome(
        REFERENCES["pick_fields"], values, PLAIN_DECODERS, PICKED
    )
    agree(duplicates.copy_digests, values)


def reading_odd_forms(value):
    one, other = (make(ODD_FORMS, {"kind": "odd"}) for make in (decoding.Decoder, REFERENCES["Decoder"]))
    assert outcome(one.read, value) == outcome(other.read, value)
    assert outcome(decoding.pick_fields, [value], {bytes(10): one}, ("a", "kind")) == outcome(
        REFERENCES["pick_fields"], [value], {bytes(10): other}, ("a", "kind")
    )


def reading_content(header):
    agree(content.parse_header, header)


def joining(data):
    value, *headers = data.split(SEPARATOR)
    [fits] = content.only_fill_blanks([value], [headers], known_decoders(), content.ENVELOPE_FIELDS)
    assert [fits] == REFERENCES["only_fill_blanks"](
        [value], [headers], PLAIN_DECODERS, content.ENVELOPE_FIELDS
    )
    if fits:
        content.join(decode(value), headers)
    return fits


def same_columns(records, *, erasable):
    """Each record is a value, its content headers and their state. Returns how many the kernel took."""
    log = SimpleNamespace(topic="t", partition=1, generation=2)
    manifest, taken = SimpleNamespace(log=log, erasable=erasable), []
    sealed = [
        SealedRecord(Record(at, at, None, (), value), at, LINK, LINK, tuple(headers), state)
        for at, (value, headers, state) in enumerate(records)
    ]

    def table(ordinary_columns):
        def counting(*arguments):
            taken.extend((found := ordinary_columns(*arguments))[0])
            return found

        undecodable = []
        with patch.object(batches, "ordinary_columns", counting):
            built = list(batches.sealed_batches(manifest, sealed, known_schemas(), undecodable.append))
        (rows := pa.Table.from_batches(built, batches.ARROW_SCHEMA)).validate(full=True)
        return rows.sort_by("offset"), undecodable

    assert table(batches.ordinary_columns) == table(REFERENCES["ordinary_columns"])
    return sum(taken)


def columns(data):
    value, *headers = data.split(SEPARATOR)
    same_columns([(value, headers, "present"), (EVENTS[0], (), "excised")], erasable=bool(headers))


def same_json_columns(*texts):
    calls = [encode({**CALL, "arguments": text.decode(errors="replace")}) for text in texts]
    return same_columns([(value, (), "present") for value in calls], erasable=False)


def json_columns(text):
    same_json_columns(text)


def same_writing(event):
    """What OrdinaryEncoder and `ordinary_event` take, they must give as their references do."""
    schema, shapes = schema_of("tool_call"), prepare.field_shapes("tool_call")
    if (value := codec._ordinary_encoder(schema).write({**event, "kind": "tool_call"})) is not None:
        assert value == codec._encode_plainly({**event, "kind": "tool_call"}, schema)
    if (copied := prepare.ordinary_event(event, shapes)) is not None:
        assert repr((copied, set())) == repr(prepare._converted(event, shapes))
    agree(content.format_fields, event)
    agree(content.format_fields, {name: one for name, one in event.items() if isinstance(one, str | list)})
    return value, copied


def writing(data):
    """MessagePack, because it also has bytes, NaN and keys that are no text."""
    event = None
    with suppress(ValueError, TypeError, RecursionError, OverflowError):
        event = msgspec.msgpack.decode(data)
    if isinstance(event, dict):
        same_writing(event)


@cache
def pattern_sets():
    patterns = hint_patterns(frozenset({"ticket_no", "größe"}))
    return PatternSet(patterns), REFERENCES["PatternSet"](patterns)


def same_hints(text):
    event = {"text": text, "json": {text: [text, 1.5]}, "other": text}
    one, other = (
        (patterns.found_in(text), patterns.any_in(text), patterns.fields_with_any(event, ("text", "json")))
        for patterns in pattern_sets()
    )
    assert one == other


def hinting(data):
    same_hints(data.decode(errors="replace"))


def with_json(kind):
    return whole(kind) | dict.fromkeys(schema_of(kind).json_fields, '{"a":[1]}')


CALL = with_json("tool_call")
EVENTS = [encode(with_json(kind)) for kind in kinds()]
VALUE, HEADER = content.split(CALL)
SPLIT = VALUE + SEPARATOR + HEADER[:1] + bytes(16) + HEADER[17:]
RECORDS = [
    Record(8190, 2**40, b"key", (), bytes(70)),
    Record(8191, -1, None, ((b"h", None), (CONTENT_HEADER, LINK)), None),
]
JSON = json.dumps({"a": [True, False, None, -0.5, 1e21, {}], "\n😀": [10**17, []]}).encode()
SEEDS = {
    chaining: [SEPARATOR.join([b"name", EVENTS[0], b"", b"content"])],
    growing: [(5).to_bytes(8) + LINK * 6],
    scanning: [b"\2" + b"".join(format_frame(record) + LINK for record in RECORDS)],
    scanning_content: [b"\2" + format_content_record(63, (b"",)) + format_content_record(64, (bytes(70),))],
    reading: EVENTS,
    reading_odd_forms: [bytes(10) + b"\4\1\4\2a\2\2b\0\2\0", bytes(5) + b"\6\2\0\2a"],
    reading_content: [HEADER],
    joining: [SPLIT],
    columns: [SPLIT, *EVENTS],
    json_columns: [JSON],
    writing: [
        msgspec.msgpack.encode(one) for one in (CALL, {"arguments": json.loads(JSON), "cost_usd": 0.5})
    ],
    hinting: ['curl -u a:b {"Größe": "+44 20", "pin_2": "\\u0041"} 住所は'.encode()],
}
