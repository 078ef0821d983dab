"""The kernel and its references agree, on sound input and on damaged."""

import json
import re
from collections import OrderedDict
from enum import IntEnum, StrEnum
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealtrail.base.varint import encode_long
from sealtrail.chain import blocks, tree
from sealtrail.chain.content import CONTENT_HEADER, format_content_record
from sealtrail.chain.links import MAX_HEADERS, Record, format_frame
from sealtrail.errors import FormatError
from sealtrail.events.codec import encode
from sealtrail.events.content import ENVELOPE_FIELDS, only_fill_blanks, split
from sealtrail.events.schema import PREFIX_BYTES, kinds, known_decoders, schema_of
from sealtrail.kernel import REFERENCES, WHY_ABSENT
from tests.chain.test_blocks import records
from tests.events.test_codec_agreement import ODD_VALUES, events_of
from tests.kernel import pairs
from tests.privacy import rule_texts

pytestmark = pytest.mark.skipif(WHY_ABSENT is not None, reason=f"there is no kernel: {WHY_ABSENT}")

LARGEST, LEAST = encode_long(2**63 - 1), encode_long(-(2**63))
PUTS = [
    b"",
    *(bytes([byte]) for byte in b"\0\1\2\3\4\x7e\x80\xff"),
    b"\x80\0",
    LARGEST,
    LEAST,
    b"\xff" * 9 + b"\2",
]


def damaged(good, puts=PUTS):
    for at in range(len(good) + 1):
        yield from (good[:at], *(good[:at] + put + good[at + 1 :] for put in puts))


def test_the_kernel_exports_just_what_has_a_reference_and_a_pair():
    from sealtrail.kernel import _native

    assert set(_native.__all__) - {"SOURCES"} == REFERENCES.keys()
    assert REFERENCES.keys() <= set(re.findall(r"\w+", Path(pairs.__file__).read_text()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", [one for one in pairs.SEEDS if "columns" not in one.__name__], ids=lambda check: check.__name__
)
def test_damage_at_any_byte_is_met_alike(check):
    for seed in pairs.SEEDS[check][-2:]:
        for data in damaged(seed):
            check(data)


@settings(max_examples=50)
@given(records(), st.integers(-1, 20_000), st.none() | st.integers(-1, 300))
def test_records_are_chained_and_scanned_alike(records, max_bytes, max_content_bytes):
    pairs.same_chain(records, max_bytes, max_content_bytes)
    pairs.scanning(bytes([len(records)]) + b"".join(format_frame(one) + pairs.LINK for one in records))


def test_only_one_whole_hash_for_a_record_is_listed():
    def listed(*hashes):
        record = Record(1, 1, None, tuple((CONTENT_HEADER, one) for one in hashes), None)
        pairs.scanning(b"\1" + (block := format_frame(record) + pairs.LINK))
        return blocks.sealed_hashes(block, 1)

    assert listed(None, pairs.LINK) == (1).to_bytes(8) + pairs.LINK
    assert (listed(), listed(pairs.LINK[1:]), listed(pairs.LINK, pairs.LINK)) == (b"", None, None)
    pairs.scanning_content(b"\1" + format_content_record(1, (b"one", b"two")))


def test_the_limit_on_headers_and_a_count_that_lies_are_met_alike():
    for count in (MAX_HEADERS, MAX_HEADERS + 1):
        block = format_frame(Record(0, 0, None, ((b"", None),) * count, None)) + pairs.LINK
        pairs.agree(blocks.hashes_in, block, 1)
    pairs.agree(blocks.scan_block, pairs.SEEDS[pairs.scanning][0][1:], 2**63, pairs.LINK)


@given(st.integers(0, 70) | st.sampled_from([2**32 - 3, 2**63 - 1, 2**64 - 1]), st.integers(0, 70))
def test_trees_grow_alike(size, count):
    hashes = [bytes([number]) * 32 for number in range(140)]
    pairs.agree(tree.grow_frontier, size, hashes[: size.bit_count()], b"".join(hashes[70:][:count]))


@pytest.mark.parametrize("roots", [1, 3])
def test_a_frontier_with_too_few_or_too_many_roots_is_refused(roots):
    for grow in (tree.grow_frontier, REFERENCES["grow_frontier"]):
        with pytest.raises(FormatError, match="wrong number"):
            grow(0b101, [pairs.LINK] * roots, pairs.LINK)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.one_of(map(events_of, kinds())), max_size=10), st.sampled_from(["present", "expired"]))
def test_events_give_the_same_fields_and_columns(events, state):
    events += [event | dict.fromkeys(schema_of(event["kind"]).json_fields, "[]") for event in events]
    values, parts = list(map(encode, events)), list(map(split, events))
    for value in values:
        pairs.reading(value)
    pairs.same_columns([(value, (), "present") for value in values], erasable=False)
    shown = state == "present"
    pairs.same_columns(
        [(value, [one] if one and shown else [], state) for value, one in parts], erasable=True
    )


def test_every_kind_is_ordinary_and_is_hashed_alike_at_every_size():
    edges = [
        sign * 2**bits + step for bits in (5, 7, 8, 15, 16, 31, 32) for sign in (1, -1) for step in (-1, 0)
    ]
    changes = [{"timestamp": number} for number in (*edges, 2**63 - 1, -(2**63))]
    for size in (15, 16, 31, 32, 255, 256, 65_535, 65_536):
        changes += [{"purpose": "x" * size}, {"recipients": [""] * size}]
    values = [*pairs.EVENTS, *(encode(pairs.CALL | change) for change in changes)]
    assert pairs.same_columns([(value, (), "present") for value in values], erasable=False) == len(values)


@pytest.mark.slow
def test_damaged_events_and_content_give_the_same_columns():
    puts, filled = [b"", b"\0", b"\2", b"\xff"], encode(pairs.CALL)
    names = [
        pairs.HEADER.replace(b"\x0epurpose", name) for name in (b"\x0espan_id", b"\x0eunknown", b"\x08kind")
    ]
    records = [
        *((value, [pairs.HEADER]) for value in damaged(pairs.VALUE, puts)),
        *((pairs.VALUE, [header]) for header in damaged(pairs.HEADER, puts)),
        *((split(pairs.CALL | {"span_id": ""})[0], [header]) for header in names),
        (pairs.VALUE, [pairs.HEADER] * 2),
        (filled, [pairs.HEADER]),
        (filled[:PREFIX_BYTES], []),
        (None, []),
    ]
    assert 0 < pairs.same_columns([(*one, "present") for one in records], erasable=True) < len(records)
    assert pairs.joining(pairs.SPLIT)
    for value, headers in records[-7:-1]:
        assert not pairs.joining(pairs.SEPARATOR.join([value, *headers]))


@pytest.mark.parametrize(("name", "other"), [("purpose", "other"), ("recipients", ["other"])])
def test_content_cannot_replace_what_the_envelope_holds(name, other):
    value, _ = split(pairs.CALL, locked=[name])
    _, header = split(pairs.CALL | {name: other})
    fits = only_fill_blanks([pairs.VALUE, value], [[header]] * 2, known_decoders(), ENVELOPE_FIELDS)
    assert fits == [True, False]
    assert pairs.same_columns([(value, [header], "present")], erasable=True) == 0


def test_json_is_taken_only_where_python_takes_it():
    puts = [b"", *(bytes([byte]) for byte in b' ",:[]{}\\0-+.eEdu\t\x0c\x1f\x7f')]
    nested = [b"[" * depth + b"]" * depth for depth in (64, 65, 100, 101, 102, 100_000)]
    numbers = [
        b"1e99",
        b"1e999",
        b"9" * 18,
        b"9" * 19,
        b"9" * 5000,
        b"0." + b"1" * 5000,
        b"-0",
        b"01",
        b"NaN",
    ]
    halves = [json.dumps(text).encode() for text in ("\ud83d", "\ude00", "\ud83d\ud83d", "\ud83dx", "\0")]
    assert pairs.same_json_columns(*damaged(pairs.JSON, puts), *nested, *numbers, *halves) > 100
    assert pairs.same_json_columns(pairs.JSON) == 1


def test_odd_values_are_copied_and_written_alike_or_left_to_python():
    (cycle := []).append(cycle)
    subclasses = [StrEnum("Level", ["info"]).info, IntEnum("Rank", ["one"]).one, OrderedDict(a=1)]
    nested = [reduce(lambda inner, _: [inner], range(depth), 1) for depth in (32, 33, 150)]
    for odd in (*ODD_VALUES, *subclasses, *nested, cycle, float("nan"), 2**2000, {1: 2}, {"\ud800": 1}):
        for name in ("arguments", "result_summary", "recipients", "cost_usd", "timestamp", "unknown"):
            for value in (odd, [odd], {"a": odd}):
                pairs.same_writing(pairs.CALL | {name: value})
    assert None not in pairs.same_writing(pairs.CALL)


def test_a_copied_event_shares_nothing_that_its_caller_could_change_after_redaction():
    event = {"arguments": {"rows": [{}]}, "recipients": ["a"]}
    _, copied = pairs.same_writing(event)
    event["arguments"]["rows"][0]["password"] = "hunter2"
    event["recipients"].append("b")
    assert copied == {"arguments": {"rows": [{}]}, "recipients": ["a"]}


@pytest.mark.slow
def test_the_first_pass_gives_the_same_hints():
    texts = list(rule_texts.texts(seed=1, each=5))
    # These letters fold to ASCII ones, and the blanks are blanks only to some engines.
    odd = [
        f"to{one}en{one}=1 mysql{one}-p 12{one}"
        for one in "\u212a\u017f\u0130\x0b\x0c\x85\xa0\u0663\U00010d40\0"
    ]
    for text in (*texts, *map(str.upper, texts), *odd, "", "x " * 5000 + "@"):
        pairs.same_hints(text)


def test_the_first_pass_suspects_what_it_cannot_read():
    for patterns in pairs.pattern_sets():
        assert all(map(patterns.any_in, ("\ud800", ["\ud800"], object())))
        assert not patterns.any_in("plain words")


def test_real_calls_get_the_same_hints(shared_data):
    for line in (shared_data / "tool-calls.jsonl").read_text(encoding="utf-8").splitlines():
        pairs.same_hints(json.loads(line)["result_summary"])
