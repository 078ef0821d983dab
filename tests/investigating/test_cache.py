import os
import shutil

import pytest

from sealtrail.archive.folder import FolderStore
from sealtrail.chain.keys import SigningKey
from sealtrail.query import build, index
from tests.investigating.archives import FolderArchive, call, flip_a_bit

pytestmark = pytest.mark.slow
TOOLS = "SELECT tool_name FROM calls ORDER BY 1"


def tools(archive, *args):
    result = archive.run("query", TOOLS, *args)
    return result.exit_code, result.stdout.split()[2:]


@pytest.fixture
def segments_read(monkeypatch):
    keys, get = [], FolderStore.get

    def noting(self, key, version):
        keys.extend([key] * key.endswith(".avro"))
        return get(self, key, version)

    monkeypatch.setattr(FolderStore, "get", noting)
    return keys


@pytest.fixture
def filled(archive):
    archive.add(call("first")).seal().add(call("second")).seal()
    assert tools(archive) == (0, ["first", "second"])
    return archive


def test_only_new_segments_are_read(filled, segments_read):
    filled.add(call("third")).seal()
    assert tools(filled, "--cached") == (0, ["first", "second"])
    assert tools(filled) == tools(filled) == (0, ["first", "second", "third"])
    assert len(segments_read) == 1
    assert tools(filled, "--rebuild") == (0, ["first", "second", "third"])
    assert len(segments_read) == 4
    assert len(list(filled.cache.glob("*/date=2026-03-02/*.parquet"))) == 1


def test_a_time_range_skips_other_segments_and_the_cache_knows_what_it_lacks(archive, segments_read):
    archive.add(call("early")).seal(5).add(call("middle")).seal(5).add(call("late")).seal()
    noon = ("--since", "2026-03-02T12:00", "--until", "2026-03-02T16:00")
    assert tools(archive, *noon) == tools(archive, *noon, "--cached") == (0, ["middle"])
    assert len(segments_read) == 1
    assert tools(archive, "--cached") == (2, [])
    assert tools(archive) == (0, ["early", "late", "middle"])
    assert tools(archive, "--since", "2026-03-02T19:00", "--cached") == (0, ["late"])


def test_a_segment_changed_after_caching_is_noticed_and_remembered(filled):
    segment = filled.files("*.avro")[0]
    before, original = segment.stat(), segment.read_bytes()
    flip_a_bit(segment)
    os.utime(segment, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tools(filled) == tools(filled) == tools(filled, "--cached") == (1, ["second"])
    assert filled.run("query", TOOLS, "--parquet", filled.cache.parent / "out").exit_code == 1
    assert not (filled.cache.parent / "out").exists()
    segment.write_bytes(original)
    assert tools(filled) == (0, ["first", "second"])


def test_a_tail_cut_after_caching_is_noticed_until_the_cache_is_rebuilt(filled):
    filled.files("000000000001.json")[0].unlink()
    filled.files("*.avro")[1].unlink()
    assert tools(filled) == tools(filled) == tools(filled, "--cached") == (1, ["first"])
    assert "An earlier query verified this manifest" in filled.run("query", TOOLS).stderr
    assert tools(filled, "--rebuild") == (0, ["first"])


def test_a_history_rewritten_with_the_sealers_own_key_is_noticed(filled, tmp_path):
    forged = FolderArchive(tmp_path / "forged", 2, filled.key).add(call("forged")).seal(2)
    shutil.rmtree(filled.root)
    shutil.copytree(forged.root, filled.root)
    result = filled.run("query", TOOLS)
    assert (result.exit_code, "pin-conflict" in result.stderr, "first" in result.stdout) == (1, True, False)


def test_another_key_or_archive_gets_nothing_from_the_cache(filled, tmp_path):
    other = FolderArchive(tmp_path / "other", 2, filled.key).add(call("other")).seal()
    other.cache = filled.cache
    [ours] = filled.cache.iterdir()
    assert tools(other, "--cached") == (2, [])
    [theirs] = set(filled.cache.iterdir()) - {ours}
    shutil.rmtree(theirs)
    ours.rename(theirs)
    assert tools(other, "--cached") == (2, [])
    assert tools(other) == (0, ["other"])
    other.key_file.write_text(SigningKey.generate("test").public.format())
    assert (tools(other, "--cached"), tools(other)) == ((2, []), (1, []))


@pytest.mark.parametrize("pattern", ["date=*/*.parquet", "index"])
@pytest.mark.parametrize("harm", [flip_a_bit, os.remove])
def test_a_damaged_cache_is_refused_or_made_again(filled, pattern, harm):
    harm(next(filled.cache.glob(f"*/{pattern}")))
    assert tools(filled, "--cached") == (2, [])
    assert tools(filled) == (0, ["first", "second"])


def test_rot_that_leaves_a_files_status_alone_is_found(archive, monkeypatch, segments_read):
    monkeypatch.setattr(index, "status_of", lambda path: (path.stat().st_size,))
    archive.add(call("first")).seal()
    tools(archive)
    for path in archive.cache.rglob("*.parquet"):
        flip_a_bit(path)
    assert tools(archive) == (0, ["first"])
    assert len(segments_read) == 2


def test_worker_processes_build_the_same_tables(archive, monkeypatch, segments_read):
    monkeypatch.setattr(build, "PARALLEL_FROM_RECORDS", 1)
    archive.cache = archive.cache.parent / "it's [odd]*"
    archive.add(call("zero")).add(call("one"), partition=1).seal().add(call("lost")).seal()
    flip_a_bit(archive.files("*.avro")[1])
    assert tools(archive, "--workers", "2") == (1, ["one", "zero"])
    assert segments_read == []
