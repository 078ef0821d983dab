from dataclasses import replace
from datetime import timedelta, timezone
from hashlib import sha256
from types import SimpleNamespace

import msgspec
import pytest

from sealtrail.base.partition import Partition
from sealtrail.base.times import to_ns
from sealtrail.chain import names
from sealtrail.chain.checkpoint import parse_checkpoint
from sealtrail.chain.manifest import (
    NewerFormatError,
    Period,
    UntrustedKeyError,
    check_manifest_trust,
    parse_manifest,
    period_after,
    period_at,
    sign_manifest,
)
from sealtrail.chain.note import Note, sign_note
from sealtrail.errors import FormatError
from tests.verify.builder import KEY, STRANGER, busy_chain, hour

SIGNED = busy_chain(2).signed[1]
BODY = SIGNED.data.rpartition(b',"checkpoint":')[0]


def with_note(body, note):
    return body + b',"checkpoint":' + msgspec.json.encode(note.format()) + b"}\n"


def signed_again(body=BODY, **changes):
    checkpoint = replace(parse_checkpoint(SIGNED.note.text), body_sha256=sha256(body).hexdigest(), **changes)
    return with_note(body, sign_note(checkpoint.format(), KEY))


def test_a_manifest_reads_back_and_is_plain_json():
    assert parse_manifest(signed_again()) == SIGNED
    assert msgspec.json.decode(SIGNED.data)["checkpoint"] == SIGNED.note.format()


@pytest.mark.parametrize(
    "change", [{"size": 7}, {"root": bytes(32)}, {"sequence": 0}], ids=["size", "root", "sequence"]
)
def test_a_checkpoint_of_another_tree_is_refused(change):
    with pytest.raises(FormatError, match="another tree"):
        parse_manifest(signed_again(**change))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"restart":null', b'"restart":null,"added":1'),
        (b'"restart":null,', b""),
        (b'"tree_size":3', b'"tree_size":4'),
        (b'"record_count":3', b'"record_count":-3'),
        (b'"cluster"', b'".."'),
        (b':30Z"', b':30"'),
        (b':30Z"', b':30+01:00"'),
        (b'"delete"', b'"\xff"'),
        (b'"restart":null', b'"restart":' + b"[" * 50_000),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_signed_body_that_breaks_the_format_is_refused(old, new):
    with pytest.raises(FormatError):
        parse_manifest(signed_again(BODY.replace(old, new)))


def test_nobody_can_make_a_second_spelling_of_a_signed_manifest():
    cosigned = Note(SIGNED.note.text, SIGNED.note.signatures + sign_note("x\n", STRANGER).signatures)
    for data in (with_note(BODY, cosigned), SIGNED.data.replace("—".encode(), rb"\u2014"), SIGNED.data[:-1]):
        with pytest.raises(FormatError):
            parse_manifest(data)


def test_a_manifest_is_trusted_only_under_a_key_that_was_valid_when_it_was_sealed():
    assert check_manifest_trust(SIGNED.data, [STRANGER.public, KEY.public]) == SIGNED
    retired = replace(KEY.public, until_ns=to_ns(SIGNED.manifest.sealed_at))
    for key, cause in ((STRANGER.public, "not among the trusted"), (retired, "not valid at the time")):
        with pytest.raises(UntrustedKeyError, match=cause):
            check_manifest_trust(SIGNED.data, [key])


def test_only_a_trusted_key_can_say_that_the_format_is_newer():
    newer = signed_again(BODY.replace(b'"format":1', b'"format":3'))
    for key, expected in ((KEY, NewerFormatError), (STRANGER, FormatError)):
        with pytest.raises(FormatError) as refused:
            check_manifest_trust(newer, [key.public])
        assert refused.type is expected


def test_any_signer_will_do():
    remote = SimpleNamespace(public=KEY.public, sign=KEY.sign)
    assert sign_manifest(SIGNED.manifest, remote) == SIGNED


def test_keys_sort_in_the_order_written_and_are_dated_in_utc():
    partition, east = Partition("t", 7), timezone(timedelta(hours=9))
    keys = [names.manifest_key(partition, sequence) for sequence in (0, 9, 10, names.MAX_SEQUENCE)]
    assert [names.parse_manifest_key(partition, key) for key in sorted(keys)] == [
        0,
        9,
        10,
        names.MAX_SEQUENCE,
    ]
    assert names.parse_manifest_key(partition, keys[0] + ".bak") is None
    assert (
        names.segment_prefix(partition, hour(23).astimezone(east), 1)
        == "segments/t/00007/2026-01-01/23/000000000001-"
    )


def test_periods_are_utc_hours_and_leave_no_gap_when_their_length_changes():
    assert period_at(hour(1.99), 3600) == Period(hour(1), hour(2))
    assert period_after(SIGNED.manifest, 3600) == Period(hour(2), hour(3))
    assert period_after(SIGNED.manifest, 86_400) == Period(hour(2), hour(24))
