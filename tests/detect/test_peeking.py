"""A peek agrees with the decoded head, and a skim with the codec, or they give up."""

import pytest

from sealtrail.events.codec import decode, encode
from sealtrail.events.envelope import read_envelopes as skim
from sealtrail.events.peek import decode_partial as decode_head
from sealtrail.events.peek import peek_fields, symbols_of, text_of
from sealtrail.events.schema import kinds, known_schemas
from sealtrail.rules.duplicates import find_numbering
from tests.detect.events import call
from tests.events.test_fast_codec import whole

LISTS = ("credential_handles_used", "secret_fingerprints")
SKIMMED = ("agent_id", "stream_id", "stream_seq", "timestamp", "captured")
peek = peek_fields("agent_id", "stream_id", "stream_seq", "tool_name", "execution_status", empty=LISTS)


def assert_peek_agrees(value):
    found, head = peek(value), decode_head(value, "secret_fingerprints")
    assert (text_of(found[1]), text_of(found[4])) == (head["agent_id"], head["tool_name"])
    assert symbols_of("execution_status")[found[5]] == head["execution_status"]
    assert (found.start(2), found.end(3)) == find_numbering(value)
    assert not any(head[name] for name in LISTS)


def skimmed_as_decoded(values):
    """How many were skimmed. Decoding raises if one of them is damaged."""
    skims = skim(values, known_schemas())
    pairs = [(fields, decode(value)) for value, fields in zip(values, skims, strict=True) if fields]
    for (agent, stream, *rest), event in pairs:
        assert [text_of(agent), text_of(stream), *rest] == [event[name] for name in SKIMMED]
    return len(pairs)


def damaged(good, puts):
    for at in range(len(good) + 1):
        yield from (good[:at], *(good[:at] + put + good[at + 1 :] for put in puts))


def test_an_ordinary_call_is_recognised_with_names_of_every_size():
    values = []
    for size in range(128):
        name, status = "\0n\n"[size % 3] * size, ("started", "success", "failure", "rejected")[size % 4]
        fields = {"stream_id": name, "stream_seq": size**8, "timestamp": -(size**8), "arguments": "é" * size}
        values.append(call(name, name[: size // 2], status, destination_hosts=["h"] * (size % 3), **fields))
        assert_peek_agrees(values[-1])
    assert skimmed_as_decoded(values) == 128


@pytest.mark.parametrize("name", LISTS)
def test_a_call_with_a_credential_or_secret_is_not_ordinary(name):
    assert peek(call(**{name: [""]})) is None


@pytest.mark.slow
def test_damage_at_any_byte_is_seen_alike_or_not_at_all():
    fields = {"session_id": "s" * 70, "stream_seq": 300, "timestamp": 2**60, "destination_hosts": ["h"]}
    good = call(stream_id="x", intent_id="i", arguments="é" * 33, duration_ms=1.0, attributes="{}", **fields)
    values = list(damaged(good, [b"", b"\x80\0", b"\xfe" * 9 + b"\1", *(bytes([n]) for n in range(256))]))
    for value in filter(peek, values):
        assert_peek_agrees(value)
    assert skimmed_as_decoded(values) > 1000


@pytest.mark.parametrize("kind", kinds())
def test_every_kind_is_skimmed_and_no_damaged_event_of_it(kind):
    plain = {"é\0😀": "text", 2**63 - 1: 2**61}
    fields = whole(kind).items()
    good = encode({name: ["a", "b"] if type(one) is list else plain.get(one, one) for name, one in fields})
    assert skimmed_as_decoded([good]) == 1
    assert skimmed_as_decoded(list(damaged(good, [b"", b"\0", b"\1", b"\2", b"\4", b"\x80", b"\x80\0"])))
