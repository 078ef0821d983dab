"""What can be done to erasable content and to excisions, and what verifying and reading then say."""

from datetime import timedelta
from hashlib import sha256

import pytest

from sealtrail.archive.folder import FolderStore
from sealtrail.base.times import Span
from sealtrail.chain import names
from sealtrail.chain.content import (
    EMPTY_OBJECT,
    Content,
    format_content_block,
    format_content_record,
    parse_content_object,
)
from sealtrail.chain.manifest import FORMAT
from sealtrail.reader import Archive
from sealtrail.reader.content_terms import HeldTime
from sealtrail.verify import archive as verifier
from sealtrail.verify import verify
from tests.support.content import CONTENT_DAYS
from tests.verify.builder import KEY, START, check, hour, outcome
from tests.verify.erasable import LONG_AFTER, Erasable, shown

TEXTS = [f"text-{number}" for number in range(6)]


@pytest.fixture
def made():
    return Erasable()


def rewrite(made, change, sequence=0):
    data, until = made.objects[made.content_key(sequence)]
    contents = change(list(parse_content_object(data, 1 << 20)))
    block = format_content_block(len(contents), b"".join(format_content_record(*one) for one in contents))
    made.events.objects[made.content_key(sequence)] = EMPTY_OBJECT + block, until


def notes(report):
    return sorted({note.kind for note in report.notes})


def test_untouched_content_is_intact_and_joined_in_buckets_and_in_a_folder(made, tmp_path):
    report = verify(made.buckets().open(), pins=[made.events.pin()])
    assert (outcome(report), notes(report), report.records) == (("intact",), [], 6)
    assert shown(made.buckets().open()) == TEXTS
    assert shown(Archive(FolderStore(made.write(tmp_path)), [KEY.public])) == TEXTS


def altered(content):
    return Content(content.offset, (content.headers[0].replace(b"text-", b"lies-"),))


@pytest.mark.parametrize(
    ("change", "kinds", "damaged"),
    [
        (lambda c: [c[0], altered(c[1]), c[2]], ["content-altered"], [1]),
        (lambda c: [c[0], c[2]], ["content-missing"], [1]),
        (lambda c: c[:2], ["content-missing"], [2]),
        (lambda c: [Content(0, c[1].headers), Content(1, c[0].headers), c[2]], ["content-altered"], [0, 1]),
        (lambda c: [c[0], c[2], c[1]], ["content-altered", "content-missing"], [1]),
        (lambda c: [c[0], c[1], c[1], c[2]], ["content-altered"], [2]),
        (lambda c: [*c, c[2]], ["content-altered"], []),
        (lambda c: [*c, Content(3, c[0].headers)], ["content-altered"], []),
        (lambda c: [Content(0, c[0].headers * 2), *c[1:]], ["content-altered"], [0]),
    ],
    ids=["edit", "drop", "cut", "swap", "reorder", "duplicate", "duplicate last", "add", "add a header"],
)
def test_a_changed_record_is_tampering_and_is_never_shown(made, change, kinds, damaged):
    rewrite(made, change)
    assert outcome(verify(made.buckets().open())) == ("tampered", *kinds)
    assert shown(made.buckets().open()) == ["damaged" if n in damaged else TEXTS[n] for n in range(6)]


def test_content_added_to_a_record_that_had_none_is_tampering():
    made = Erasable([b"junk", {"value": b"junk", "headers": ((b"sealtrail-content", b"x"),)}])
    rewrite(made, lambda c: [Content(0, (b"y",)), *c])
    archive = made.buckets().open()
    assert [one.content for one in archive.records(next(archive.manifests("events")))] == [(), (b"x",)]
    assert outcome(archive.report) == ("tampered", "content-altered")


def test_no_flipped_bit_of_a_content_object_changes_what_is_shown_unseen(made):
    key, missed = made.content_key(), 0
    data, until = made.objects[key]
    for at in range(len(EMPTY_OBJECT) - 20, len(data)):
        made.events.objects[key] = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], until
        archive = made.buckets().open()
        texts = shown(archive)
        assert set(texts) <= {*TEXTS, "damaged"}
        assert archive.report.verdict == "tampered" or texts == TEXTS
        missed += archive.report.verdict != "tampered"
    assert missed < 5  # zstd has bits that mean nothing


def test_objects_swapped_between_segments(made):
    objects, first, second = made.events.objects, made.content_key(0), made.content_key(1)
    objects[first], objects[second] = (objects[second][0], hour(999)), (objects[first][0], hour(999))
    assert outcome(verify(made.buckets().open())) == ("tampered", "content-altered", "content-missing")
    assert shown(made.buckets().open()) == ["damaged"] * 6


@pytest.mark.parametrize(
    ("harm", "kind"),
    [
        (lambda b, key, data, until: b.content.expire(key), "content-missing"),
        (lambda b, key, data, until: b.content.hide(key), "object-hidden"),
        (lambda b, key, data, until: b.put_content(key, b"", until), "content-altered"),
        (lambda b, key, data, until: b.put_content(key, EMPTY_OBJECT, until), "content-missing"),
        (lambda b, key, data, until: b.put_content(key, data, None), "lock-absent"),
        (lambda b, key, data, until: b.put_content(key, data, hour(48)), "lock-absent"),
    ],
    ids=["deleted", "hidden", "blanked", "emptied", "unlocked", "lock shortened"],
)
def test_harm_to_the_stored_object(made, harm, kind):
    buckets = made.buckets()
    harm(buckets, made.content_key(), *made.objects[made.content_key()])
    assert outcome(verify(buckets.open())) == ("tampered", kind)


def test_a_signed_manifest_cannot_change_format_or_disown_its_content(made):
    made.events.seal(forge=lambda _: {"format": FORMAT})
    assert "manifest-wrong" in outcome(verify(made.buckets().open()))
    disowning = Erasable([])
    split = {"value": b"x", "headers": ((b"sealtrail-content", b"x"),)}
    disowning.events.seal(split, forge=lambda _: {"content_object": None})
    assert outcome(verify(disowning.buckets().open())) == ("tampered", "manifest-wrong")


def test_a_copy_without_the_content_bucket_says_what_to_do(made, tmp_path):
    for sequence in (0, 1):
        del made.events.objects[made.content_key(sequence)]
    report = check(made.write(tmp_path))
    assert report.verdict == "tampered"
    assert "example-content synced into the same folder" in report.problems[-1].message


def test_an_excision_is_intact_against_an_earlier_pin_and_is_listed_whatever_the_range(made):
    pin, file = made.events.pin(), made.excise(0, [1])
    report = verify(made.buckets().open(), pins=[pin])
    assert (outcome(report), notes(report), report.without_content) == (("intact",), [], {"excised": 1})
    assert shown(made.buckets().open()) == ["text-0", "excised", *TEXTS[2:]]
    for span in (Span(hour(1), hour(2)), Span(None, hour(1))):
        listed = verify(made.buckets().open(), span).excisions
        assert listed == [(file.key, "dana", "ticket 7", "2026-01-01T02:00:00Z", 1, False, "sealed", False)]


def test_an_excision_excuses_only_the_records_that_it_names(made):
    made.excise(0, [1])
    made.excise(1, [2], remove=False)  # that offset, in another manifest
    made.events.remove(0, 2)
    [problem] = verify(made.buckets().open()).problems
    assert (problem.kind, problem.offset) == ("content-missing", 2)


@pytest.mark.parametrize(
    "harm",
    [
        lambda store, file: store.hide(file.key),
        lambda store, file: store.overwrite(file.key, file.data.replace(b"dana", b"erin"), hour(999)),
        lambda store, file: (store.expire(file.key), store.overwrite(file.key, file.data + b" ", hour(999))),
        lambda store, file: (store.expire(file.key), store.overwrite(file.key, file.data)),
        lambda store, file: (store.expire(file.key), store.overwrite(file.key, file.data, hour(48))),
    ],
    ids=["hidden", "overwritten", "replaced", "unlocked", "briefly locked"],
)
def test_a_harmed_excision_excuses_nothing(made, harm):
    file, buckets = made.excise(0, [1]), made.buckets()
    harm(buckets.archive, file)
    report = verify(buckets.open())
    assert outcome(report) == ("tampered", "content-missing", "excision-invalid")
    assert {one.standing for one in report.excisions} <= {"invalid"}
    assert shown(buckets.open())[1] == "damaged"


def test_a_removed_excision_excuses_nothing(made):
    del made.excisions[made.excise(0, [1]).key]
    assert outcome(verify(made.buckets().open())) == ("tampered", "content-missing")


def test_a_delete_marker_that_the_auditor_accepts_no_longer_spoils_an_excision(made):
    file, buckets = made.excise(0, [1]), made.buckets()
    buckets.archive.hide(file.key)
    ids = {problem.id for problem in verify(buckets.open()).problems if problem.object == file.key}
    assert outcome(verify(buckets.open(accepted_ids=ids))) == ("intact",)


def test_a_forged_excision_neither_excuses_nor_hides_and_is_found_outside_the_range(made):
    made.excise(0, [0], act=False, remove=False)
    made.excise(0, [1], act=False)
    buckets = made.seal(hours=2).buckets()
    assert outcome(verify(buckets.open())) == ("tampered", "content-missing", "excision-invalid")
    assert outcome(verify(buckets.open(), Span(hour(1)))) == ("tampered", "excision-invalid")
    assert shown(buckets.open())[:2] == ["text-0", "damaged"]


def test_an_excision_that_was_widened_and_renamed_is_forged_at_once(made):
    file = made.excise(0, [1])
    data = file.data.replace(b'"offsets":"1"', b'"offsets":"1-2"')
    made.excisions = {f"excisions/{sha256(data).hexdigest()}.json": (data, hour(999))}
    made.events.remove(0, 2)
    assert outcome(verify(made.buckets().open())) == ("tampered", "content-missing", "excision-invalid")


@pytest.mark.parametrize("at", [hour(-48), hour(48)], ids=["before its records", "in the future"])
def test_a_forger_cannot_date_an_excision_where_no_act_is_expected(made, at):
    made.excise(0, [1], act=False, at=at)
    assert verify(made.buckets().open()).verdict == "tampered"


def test_an_act_that_is_not_sealed_is_said_and_then_becomes_overdue(made):
    made.excise(0, [1], act=False)
    report = verify(made.buckets().open())
    assert (outcome(report), notes(report)) == (("intact",), ["excision-pending"])
    assert outcome(verify(made.buckets().open(now=hour(72)))) == ("incomplete", "excision-unconfirmed")


@pytest.mark.parametrize("where", ["the object", "an older version", "an orphan"])
def test_excised_content_that_is_still_stored_is_said_and_not_shown(made, where):
    key, (whole, until) = made.content_key(1), made.objects[made.content_key(1)]
    made.excise(1, [4], remove=where != "the object")
    buckets = made.buckets()
    if where == "an older version":
        buckets.put_content(key, whole, until)
        buckets.put_content(key, *made.objects[key])
    elif where == "an orphan":
        buckets.put_content(names.content_key(made.events[0].partition, 0, 0, 5, "f" * 16), whole, until)
    report = verify(buckets.open())
    assert (outcome(report), notes(report)) == (("intact",), ["excision-unfinished"])
    assert shown(buckets.open())[4] == "excised"


@pytest.mark.parametrize("moment", ["histories", "get"])
def test_an_excision_made_during_a_verification_is_no_tampering(made, moment):
    buckets, key = made.buckets(), made.content_key()
    real = getattr(buckets.content, moment)

    def excise_first(*arguments, **options):
        setattr(buckets.content, moment, real)
        file = made.excise(0, [1], act=False)
        buckets.archive.overwrite(file.key, *made.excisions[file.key])
        buckets.content.expire(key)
        buckets.put_content(key, *made.objects[key])
        return real(*arguments, **options)

    setattr(buckets.content, moment, excise_first)
    report = verify(buckets.open())
    assert (outcome(report), len(report.excisions), report.records) == (("intact",), 1, 6)


def test_workers_find_the_same(made, tmp_path, monkeypatch):
    monkeypatch.setattr(verifier, "JOB_MANIFESTS", 1)
    monkeypatch.setattr(verifier, "PARALLEL_FROM_RECORDS", 1)
    made.excise(0, [1])
    made.events.remove(1, 5)
    report = verify(Archive(FolderStore(made.write(tmp_path)), [KEY.public], now=hour(24)), workers=2)
    assert outcome(report) == ("tampered", "content-missing")
    assert report.without_content == {"excised": 1, "damaged": 1}


@pytest.mark.parametrize("remove", ["expire", "hide"])
@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"now": LONG_AFTER}, "intact"),
        ({"now": LONG_AFTER, "days": CONTENT_DAYS + 5}, "tampered"),
        ({"now": LONG_AFTER, "days": None}, "tampered"),
        ({"now": LONG_AFTER, "days": None, "retain_days": None}, "incomplete"),
        ({"now": hour(72), "days": 1}, "tampered"),
    ],
    ids=["expired", "the auditor expects more", "only the chain's figure", "no figure", "still locked"],
)
def test_only_the_auditors_figure_makes_absence_an_expiry(made, remove, options, verdict):
    buckets = made.buckets()
    getattr(buckets.content, remove)(made.content_key())
    assert verify(buckets.open(**options)).verdict == verdict
    if verdict == "intact":
        assert shown(buckets.open(**options)) == ["expired"] * 3 + TEXTS[3:]


def test_expiry_does_not_excuse_a_change(made):
    rewrite(made, lambda c: [altered(c[0]), *c[1:]])
    assert outcome(verify(made.buckets().open(now=LONG_AFTER))) == ("tampered", "content-altered")


def test_content_that_is_locked_for_less_than_expected(made):
    assert outcome(verify(made.buckets().open(days=CONTENT_DAYS + 1))) == ("incomplete", "retention-short")


def day(number):
    return START + timedelta(days=number)


@pytest.mark.parametrize(
    ("holds", "verdict"),
    [
        ([HeldTime(Span(), day(1), None)], "tampered"),
        ([HeldTime(Span(), day(11), None), HeldTime(Span(), day(1), day(11.5))], "tampered"),
        ([HeldTime(Span(), day(1), day(11))], "intact"),
        ([HeldTime(Span(), day(11), None)], "intact"),
        ([HeldTime(Span(hour(1)), day(1), None)], "intact"),
    ],
    ids=["held", "held without a break", "released", "placed after it expired", "of another time"],
)
def test_held_content_does_not_expire(made, holds, verdict):
    buckets = made.buckets()
    buckets.content.expire(made.content_key())
    assert verify(buckets.open(now=LONG_AFTER, holds=holds)).verdict == verdict


def test_a_scheduled_excision_is_held_to_the_auditors_figure():
    made = Erasable().seal(hours=24)
    made.excise(0, [1], scheduled=True)
    made.excise(0, [2])
    buckets = made.buckets()
    assert outcome(verify(buckets.open(now=hour(48), personal_data_days=1))) == ("intact",)
    [early] = verify(buckets.open(now=hour(48), personal_data_days=2)).problems
    assert (early.kind, early.level, early.offset) == ("excised-early", "incomplete", 1)
    assert "--personal-data-days" in verify(buckets.open(now=hour(48))).unchecked[-1]
