"""A glance agrees with the decoded head, or gives up."""

import pytest

from sealtrail.detectors.rules.resent import find_numbering
from sealtrail.events.glance import glance
from sealtrail.events.head import decode_head
from tests.detectors.events import call

LISTS = ("credential_handles_used", "destination_hosts", "secret_fingerprints")


def assert_agrees(value):
    head = decode_head(value, "secret_fingerprints")
    assert glance(value) == (
        head["agent_id"],
        head["tool_name"],
        head["execution_status"],
        find_numbering(value),
    )
    assert not any(head[name] for name in LISTS)


@pytest.mark.parametrize("status", ["started", "success", "failure", "rejected"])
def test_an_ordinary_call_is_recognised_with_names_of_every_size(status):
    for size in range(128):
        name = "\0n\n"[size % 3] * (size // 2)
        assert_agrees(call(name, name[1:], status, session_id="s" * size, stream_seq=size**8, stream_id=name))


@pytest.mark.parametrize("name", LISTS)
def test_a_call_with_a_credential_host_or_secret_is_not_ordinary(name):
    assert glance(call(**{name: [""]})) is None


def test_damage_at_any_byte_is_seen_alike_or_not_at_all():
    good = call(session_id="s" * 70, stream_id="x", stream_seq=300, intent_id="i", timestamp=2**60)
    puts = [b"", b"\x80\0", *(bytes([byte]) for byte in range(256))]
    for at in range(len(good)):
        for value in (good[:at], *(good[:at] + put + good[at + 1 :] for put in puts)):
            if glance(value):
                assert_agrees(value)
