import json
from importlib import resources
from io import BytesIO

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.base.varint import encode_long
from sealtrail.chain.links import MAX_HEADERS, Record, format_frame, parse_frame
from sealtrail.chain.segment import format_block, format_header, parse_segment, zstd
from sealtrail.errors import FormatError
from tests.verify.builder import linked, pack

SCHEMA = json.loads((resources.files("sealtrail.chain") / "sealed_record.avsc").read_bytes())
LINK = bytes(range(32))
ENTRY = format_frame(Record(0, 0, None, (), None)) + LINK
longs = st.integers(-(2**63), 2**63 - 1)
optional = st.none() | st.binary(max_size=200)
headers = st.lists(st.tuples(st.binary(max_size=8), optional), max_size=3).map(tuple)
records = st.builds(Record, longs, longs, optional, headers, optional)


def as_avro(record, link):
    listed = [{"name": name, "value": value} for name, value in record.headers]
    values = (*record._replace(headers=listed), link)
    return {field["name"]: value for field, value in zip(SCHEMA["fields"], values, strict=True)}


def raw_block(packed):
    return encode_long(1) + encode_long(len(packed)) + packed + LINK[:16]


@given(records)
def test_a_frame_is_what_fastavro_writes_and_reads_back_alike(record):
    written, frame = BytesIO(), format_frame(record)
    fastavro.schemaless_writer(written, SCHEMA, as_avro(record, LINK))
    assert written.getvalue() == frame + LINK
    assert parse_frame(b"xx" + frame + LINK, 2) == (record, 2 + len(frame))


@given(records, st.data())
def test_a_frame_cut_short_is_refused(record, data):
    frame = format_frame(record)
    with pytest.raises(FormatError):
        parse_frame(frame[: data.draw(st.integers(0, len(frame) - 1))])


@pytest.mark.parametrize(
    "frame",
    [
        "8000 00 00 00 00",
        "00 00 04 00 00",
        "00 00 0201 00 00",
        "00 00 00 0104000000 00",
        "00 00 00 02000002000000 00",
    ],
    ids=["overlong number", "third union branch", "negative size", "sized header list", "two header lists"],
)
def test_a_record_has_one_spelling_only(frame):
    with pytest.raises(FormatError):
        parse_frame(bytes.fromhex(frame))


def test_as_many_headers_as_a_kafka_client_delivers_and_no_more():
    record = Record(0, 0, None, ((b"", None),) * MAX_HEADERS, None)
    assert parse_frame(format_frame(record))[0] == record
    with pytest.raises(FormatError, match="too many headers"):
        parse_frame(format_frame(record._replace(headers=(*record.headers, (b"", None)))))


@given(st.lists(records, min_size=1, max_size=4))
def test_fastavro_reads_a_segment_as_we_do(sealed):
    entries = linked(LINK, sealed)
    data = pack(LINK, entries)
    assert list(fastavro.reader(BytesIO(data))) == [as_avro(*entry) for entry in entries]
    assert [(entry.record, entry.link) for entry in parse_segment(data, 1 << 20)] == entries


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        (format_block(2, ENTRY, LINK), "cut short"),
        (format_block(1, ENTRY[:-1], LINK), "cut short"),
        (format_block(1, ENTRY * 2, LINK), "more than its records"),
        (format_block(0, b"", LINK), "count"),
        (format_block(1, ENTRY, bytes(32)), "end marker"),
        (format_block(1, ENTRY, LINK) + b"\x02", "cut short"),
        (format_block(1, ENTRY, LINK) * 3, "more than was sealed"),
        (raw_block(zstd.compress(ENTRY) + zstd.compress(b"")), "one zstd frame"),
        (raw_block(zstd.compress(ENTRY)[:-1]), "one zstd frame"),
        (raw_block(ENTRY), "does not unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_container_is_refused(blocks, complaint):
    with pytest.raises(FormatError, match=complaint):
        list(parse_segment(format_header(LINK) + blocks, 2 * len(ENTRY)))
