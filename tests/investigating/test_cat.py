import gc
import tracemalloc
from contextlib import closing

import pytest

from sealtrail.archive.folder import FolderStore
from sealtrail.events.schema import MARKER
from sealtrail.reader.archive import Archive
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import read_events
from tests.investigating.archives import call, flip_a_bit


def test_a_resent_event_is_printed_once_though_renumbered_or_in_another_partition(archive):
    first, other = call(stream_id="one", stream_seq=4), call()
    archive.add(first, other, first).seal()
    archive.add(first | {"stream_id": "two", "stream_seq": 0}, partition=1).seal()
    rows = archive.rows("cat")
    assert [(row["event_id"], row["offset"]) for row in rows] == [
        (first["event_id"], 0),
        (other["event_id"], 1),
    ]
    assert "left out: 2" in archive.run("cat").stderr
    assert [row["resent"] for row in archive.rows("cat", "--unmerged")] == [False, False, True, True]


def test_one_id_with_two_contents_is_printed_twice_and_flagged(archive):
    innocent = call("read")
    harmful = innocent | {"tool_name": "delete"}
    archive.add(innocent, harmful, harmful, innocent).seal()
    rows = archive.rows("cat")
    assert [(row["tool_name"], row["id_conflict"]) for row in rows] == [("read", False), ("delete", True)]
    assert "id-conflict: sealtrail.events[0] offset 1" in archive.run("cat").stderr


@pytest.mark.parametrize("conflicts", [10, 25])
def test_only_the_first_id_conflicts_are_named_and_all_are_counted_and_flagged(archive, conflicts):
    first = call()
    archive.add(first, *(first | {"tool_name": f"tool-{number}"} for number in range(conflicts))).seal()
    stderr = archive.run("cat").stderr
    assert stderr.count("id-conflict: ") == 10
    assert (f"In all {conflicts} events" in stderr) == (conflicts > 10)
    assert sum(row["id_conflict"] for row in archive.rows("cat")) == conflicts


def test_records_can_be_skipped_before_they_are_decoded(archive):
    wanted, junk = call("wanted"), []
    archive.add(call("other"), b"junk", wanted, wanted).seal()
    source = Archive(FolderStore(archive.root), [archive.key.public])
    found = read_events(source, on_undecodable=junk.append, containing=[b"absent", b"wanted"])
    assert ([one.sealed.record.offset for one in found], junk) == ([2], [])


def test_nan_and_no_cost_are_different_contents(archive):
    plain = call()
    archive.add(plain, plain | {"cost_usd": float("nan")}, plain | {"cost_usd": float("nan")}).seal()
    assert [row["cost_usd"] for row in archive.rows("cat")] == [None, "nan"]


def test_junk_is_named_and_reading_goes_on(archive):
    archive.add(None, b"junk", MARKER + b"12345678rest", call()).seal()
    assert [row["offset"] for row in archive.rows("cat")] == [3]
    assert archive.run("cat").stderr.count("undecodable: sealtrail.events[0] offset") == 3


def test_a_damaged_segment_is_left_out(archive):
    archive.add(call("lost")).seal().add(call("kept")).seal()
    flip_a_bit(archive.files("*.avro")[0])
    result = archive.run("cat")
    assert (result.exit_code, "lost" in result.stdout, "kept" in result.stdout) == (1, False, True)


def test_deduplication_stays_exact_past_its_memory():
    with closing(Deduplicator(memory_kib=16)) as duplicates:
        tracemalloc.start()
        assert all(duplicates.see({"event_id": str(number)}) == "first" for number in range(5000))
        gc.collect()  # empties the interpreter's store of free tuples, which would count as held
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert held < 100_000
        assert duplicates.see({"event_id": "0"}) == "resent"
