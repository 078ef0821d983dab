"""What somebody who can change the archive, but has no key, might try."""

import os
import shutil

import pytest

from sealtrail.archive.folder import FolderStore
from sealtrail.chain.segment import BLOCK_RECORDS
from sealtrail.reader.archive import Archive
from tests.verify.builder import (
    EVENTS,
    GREETING,
    KEY,
    STRANGER,
    Chain,
    busy_chain,
    check,
    greeting,
    hour,
    linked,
    objects_of,
    outcome,
    pack,
    write,
)


@pytest.fixture
def chain(tmp_path):
    chain = busy_chain()
    write(tmp_path, chain)
    return chain


def repack(folder, chain, sequence, entries):
    manifest = chain[sequence]
    (folder / manifest.segment.key).write_bytes(pack(bytes.fromhex(manifest.start.link), entries))


def altered_offsets(report):
    return [problem.offset for problem in report.problems if problem.kind == "record-altered"]


def test_an_untouched_archive_is_intact(tmp_path, chain):
    report = check(tmp_path, pins=[chain.pin()])
    assert (outcome(report), report.records, report.manifests, report.notes) == (("intact",), 15, 5, [])
    assert any("no locks" in line for line in report.unchecked)


def test_junk_empty_periods_and_undelivered_offsets_are_intact(tmp_path):
    chain = Chain().seal().seal(None, b"", b"\xc3\x01unknown!", undelivered=2).seal(undelivered=1)
    report = check(write(tmp_path, chain.seal(*[b"x"] * (2 * BLOCK_RECORDS + 1))))
    assert (outcome(report), report.records) == (("intact",), 2004)
    assert [note.kind for note in report.notes] == ["unknown-schema"]


@pytest.mark.parametrize(
    "change",
    [
        {"value": greeting("other")},
        {"value": None},
        {"key": b"other"},
        {"key": None},
        {"headers": ((b"added", None),)},
        {"time_ms": 0},
        {"offset": 70},
    ],
    ids=str,
)
def test_a_changed_field_is_located_to_its_record(tmp_path, chain, change):
    first, (record, link), last = chain.entries[2]
    repack(tmp_path, chain, 2, [first, (record._replace(**change), link), last])
    report = check(tmp_path)
    assert (report.verdict, report.records) == ("tampered", 12)
    assert altered_offsets(report) == [change.get("offset", 7)]
    assert {problem.object for problem in report.problems} == {chain[2].segment.key}


@pytest.mark.parametrize(
    ("order", "offsets"),
    [((1, 0, 2), [7, 6, 8]), ((0, 1, 1, 2), [7]), ((0, 2), [8]), ((0, 1), []), ((), [])],
    ids=["swapped", "repeated", "removed", "last removed", "all removed"],
)
def test_rearranged_records_are_located(tmp_path, chain, order, offsets):
    repack(tmp_path, chain, 2, [chain.entries[2][n] for n in order])
    report = check(tmp_path)
    assert (report.verdict, altered_offsets(report)) == ("tampered", offsets)
    assert {problem.object for problem in report.problems} == {chain[2].segment.key}


def test_a_changed_record_with_every_link_recomputed(tmp_path, chain):
    records = [record._replace(key=b"other") for record, _ in chain.entries[2]]
    repack(tmp_path, chain, 2, linked(bytes.fromhex(chain[2].start.link), records))
    assert outcome(check(tmp_path)) == ("tampered", "object-altered")


@pytest.mark.parametrize("tail", [b"\0", b"\n", b" ", b"x" * 200_000], ids=lambda tail: repr(tail[:2]))
def test_bytes_appended_to_any_object(tmp_path, chain, tail):
    for key, (data, _) in chain.objects.items():
        (tmp_path / key).write_bytes(data + tail)
        report = check(tmp_path)
        assert (report.verdict, {problem.object for problem in report.problems}) == ("tampered", {key})
        (tmp_path / key).write_bytes(data)


@pytest.mark.parametrize("sequence", [0, 2, 4])
def test_a_changed_manifest_field(tmp_path, chain, sequence):
    path = tmp_path / chain[sequence].key
    path.write_bytes(path.read_bytes().replace(b'"record_count":3', b'"record_count":2'))
    report = check(tmp_path)
    assert (report.verdict, report.records) == ("tampered", 12)
    assert objects_of(report, "foreign-version") == [chain[sequence].key]


@pytest.mark.parametrize("key_of", [lambda m: m.key, lambda m: m.segment.key], ids=["manifests", "segments"])
def test_two_objects_swapped(tmp_path, chain, key_of):
    one, other = key_of(chain[1]), key_of(chain[2])
    (tmp_path / one).write_bytes(chain.objects[other][0])
    (tmp_path / other).write_bytes(chain.objects[one][0])
    report = check(tmp_path)
    assert (report.verdict, {problem.object for problem in report.problems}) == ("tampered", {one, other})


def test_one_partition_copied_over_another(tmp_path):
    write(tmp_path, *(busy_chain(2, number, partition_count=2) for number in range(2)))
    manifests = tmp_path / "manifests" / EVENTS
    shutil.copytree(manifests / "00000", manifests / "00001", dirs_exist_ok=True)
    assert outcome(check(tmp_path)) == ("tampered", "foreign-version", "uncovered")


@pytest.mark.parametrize("key_of", [lambda m: m.key, lambda m: m.segment.key], ids=["manifest", "segment"])
def test_the_first_object_removed(tmp_path, chain, key_of):
    (tmp_path / key_of(chain[0])).unlink()
    report = check(tmp_path)
    assert (report.verdict, objects_of(report, "object-missing")) == ("tampered", [key_of(chain[0])])


def test_two_adjacent_manifests_removed_are_both_named_and_the_rest_is_checked(tmp_path, chain):
    for sequence in (1, 2):
        (tmp_path / chain[sequence].key).unlink()
    repack(tmp_path, chain, 4, chain.entries[4][:2])
    report = check(tmp_path)
    assert objects_of(report, "object-missing") == [chain[1].key, chain[2].key]
    assert (set(objects_of(report, "object-altered")), report.records) == ({chain[4].segment.key}, 6)


def test_everything_removed(tmp_path):
    assert outcome(check(tmp_path)) == ("incomplete", "nothing")


def test_the_archive_rebuilt_under_another_key_of_the_same_name(tmp_path):
    write(tmp_path, busy_chain(key=STRANGER))
    (tmp_path / "sealer.pub").write_text(STRANGER.public.format())
    report = check(tmp_path)
    assert (report.verdict, report.records) == ("tampered", 0)


def test_a_manifest_appended_under_another_key(tmp_path, chain):
    chain.key = STRANGER
    report = check(write(tmp_path, chain.seal(b"forged")))
    assert (outcome(report), report.records) == (("tampered", "foreign-version"), 15)


def test_a_schema_swapped_for_one_that_renames_a_field_is_never_used(tmp_path, chain):
    key = chain[0].schemas[0].key
    (tmp_path / key).write_bytes(GREETING.source.replace(b"text", b"lies"))
    assert objects_of(check(tmp_path), "object-altered") == [key]
    assert GREETING.prefix not in Archive(FolderStore(tmp_path), [KEY.public]).schemas(chain[0])


def test_a_schema_removed(tmp_path, chain):
    (tmp_path / chain[0].schemas[0].key).unlink()
    assert objects_of(check(tmp_path), "object-missing") == [chain[0].schemas[0].key]


def test_the_reader_hands_out_no_record_of_a_damaged_segment(tmp_path, chain):
    repack(tmp_path, chain, 1, chain.entries[1][:2])
    archive = Archive(FolderStore(tmp_path), [KEY.public], now=hour(24))
    offsets = [entry.record.offset for sealed in archive.manifests() for entry in archive.records(sealed)]
    assert (offsets, archive.report.verdict) == ([0, 1, 2, *range(6, 15)], "tampered")


def test_a_pipe_in_place_of_a_segment_does_not_hang(tmp_path, chain):
    (tmp_path / chain[1].segment.key).unlink()
    os.mkfifo(tmp_path / chain[1].segment.key)
    assert outcome(check(tmp_path)) == ("tampered", "object-missing")


def test_folders_nested_deeper_than_any_key_do_not_crash(tmp_path, chain):
    nested = [(tmp_path / chain[0].key).parent / "d"]
    while len(nested) < 1100:
        nested.append(nested[-1] / "d")
    for folder in nested:
        folder.mkdir()
    try:
        assert outcome(check(tmp_path)) == ("intact",)
    finally:  # too deep for shutil.rmtree
        for folder in reversed(nested):
            folder.rmdir()


def test_orphans_and_strays_are_notes(tmp_path, chain):
    (tmp_path / chain[1].segment.key).with_name(f"{1:012d}-{'0' * 64}.avro").write_bytes(b"lost a race")
    (tmp_path / chain[1].key).with_name(".DS_Store").write_bytes(b"")
    report = check(tmp_path)
    assert (report.verdict, sorted(note.kind for note in report.notes)) == ("intact", ["orphan", "stray"])


def test_the_newest_manifest_removed_while_the_archive_is_being_read(tmp_path):
    chain = busy_chain(3)
    archive = Archive(FolderStore(write(tmp_path, chain)), [KEY.public], now=hour(24))
    assert archive.heads
    (tmp_path / chain[2].key).unlink()
    assert [sealed.manifest.sequence for sealed in archive.manifests()] == [0, 1]
    assert outcome(archive.report) == ("tampered", "object-missing")
