"""The quick paths must give what the plain ones do."""

from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.chain.batches import chain_into, links_in, scan_block
from sealtrail.chain.content import CONTENT_HEADER, content_headers, hashes_in
from sealtrail.chain.links import LINK_BYTES, Record, Records, format_frame, next_link, parse_frame
from sealtrail.errors import FormatError

sized = st.sampled_from([0, 1, 63, 64, 8191, 8192]).map(lambda size: b"\x02" * size)


@st.composite
def records(draw):
    first = draw(st.sampled_from([0, 60, 8190, 2**20 - 2, 2**62]))
    steps = draw(st.lists(st.just(1), max_size=70) | st.lists(st.integers(1, 3), max_size=5))
    time_ms = st.integers(-(2**63), 2**63 - 1)
    names = st.sampled_from([b"", b"h", CONTENT_HEADER])
    values = st.sampled_from([None, b"v", bytes(32), bytes(69), bytes(128), b"\x22" + CONTENT_HEADER])
    headers = st.lists(st.tuples(names, values), max_size=4).map(tuple)
    rest = draw(
        st.lists(st.tuples(time_ms, st.none() | sized, headers, sized | st.none()), min_size=1, max_size=3)
    )
    return [Record(offset, *rest[offset % len(rest)]) for offset in accumulate(steps, initial=first)]


@given(records())
def test_frames_are_chained_and_found_as_one_at_a_time(records):
    frames = list(map(format_frame, records))
    start, *links = accumulate(frames, next_link, initial=bytes(LINK_BYTES))
    block, written = b"".join(map(bytes.__add__, frames, links)), bytearray()
    assert chain_into(written, Records.of(records), start, len(block)) == links
    assert written == block
    scan = scan_block(block, len(frames))
    assert links_in(block, scan.frame_ends, start) == (links, links)
    assert list(scan.offsets) == [record.offset for record in records]
    assert [found[:2] for found in hashes_in(block, len(frames))] == [
        (record.offset, content_headers(record.headers)) for record in records
    ]
    assert scan.times_ms == {record.time_ms for record in records}
    assert [end + LINK_BYTES for end in scan.frame_ends] == list(
        accumulate(len(f) + LINK_BYTES for f in frames)
    )


@pytest.mark.parametrize("headers", [(), ((b"h", b"v"), (b"", None))])
def test_a_changed_frame_is_refused_or_read_exactly_as_by_the_plain_parser(headers):
    block = format_frame(Record(8190, 2**40, b"key", headers, bytes(70))) + bytes(LINK_BYTES)
    for position in range(28):
        for byte in range(256):
            changed = block[:position] + bytes([byte]) + block[position + 1 :]
            try:
                record, end = parse_frame(changed)
            except FormatError:
                end = None
            if end == len(block) - LINK_BYTES:
                offsets, *rest = scan_block(changed, 1)
                assert [list(offsets), *rest] == [[record.offset], {record.time_ms}, [end]]
            else:
                with pytest.raises(FormatError):
                    scan_block(changed, 1)
