"""Reading commands on an archive with both events topics, and what the cache keeps of its content."""

import json

import pyarrow.parquet as pq
import pytest

from sealtrail.archive.folder import FolderStore
from sealtrail.base.times import ALL_TIME
from sealtrail.chain.content import CONTENT_HEADER
from sealtrail.errors import ConfigError
from sealtrail.events.codec import encode
from sealtrail.query import Cache, QuerySession, cache
from sealtrail.reader import Archive
from sealtrail.service.cache import purge_cache
from tests.investigating.archives import outcome
from tests.support.content import split_record
from tests.verify.builder import KEY, hour
from tests.verify.erasable import LONG_AFTER, Copied, Erasable, call


@pytest.fixture
def copy(tmp_path):
    return Copied(Erasable(days=3650), tmp_path)


def states(copy, *options):
    sql = "SELECT content, arguments->>'text' AS text FROM events ORDER BY topic, \"offset\""
    return [row["text"] or row["content"] for row in copy.rows("query", sql, "--json", *options)]


def on_disk(root):
    tables = (pq.read_table(file, columns=["arguments"]) for file in root.glob("*/date=*/*.parquet"))
    return {json.loads(text)["text"] for table in tables for text in table["arguments"].to_pylist() if text}


def test_cat_marks_only_the_events_whose_content_is_gone(copy):
    before = copy.rows("cat")
    copy.made.excise(0, [1])
    after = copy.rows("cat")
    assert after[1] == before[1] | {"arguments": None, "content": "excised"}
    assert after[:1] + after[2:] == before[:1] + before[2:]
    assert "content" not in before[0]


def test_verify_lists_an_excision_as_text_that_cannot_drive_the_terminal(copy):
    file = copy.made.excise(0, [1, 2], reason="ticket\x1b[2J 7")
    result = copy.run("verify")
    assert (result.exit_code, "\x1b" in result.stdout) == (0, False)
    assert "dana (claimed) excised 2 records: ticket" in result.stdout
    [listed] = copy.rows("verify", "--json")[0]["excisions"]
    assert (listed["key"], listed["by"], listed["records"]) == (file.key, "dana", 2)


def test_a_search_for_a_person_reads_content_and_says_when_some_is_gone(tmp_path):
    copy = Copied(Erasable([call("to ann@example.com"), call("other")], days=3650), tmp_path)
    copy.made.excise(0, [1])
    for words in (("timeline", "--json"), ("export", "--out", tmp_path / "export")):
        result = copy.run(*words, "--person", "ann@example.com")
        assert (result.exit_code, len(result.stdout.splitlines())) == (0, 1)
        assert "Not searched: content that was excised" in result.stderr


def test_the_report_lists_excisions_and_takes_the_auditors_figures(copy, tmp_path):
    copy.made.excise(0, [1, 2], reason="<b>ticket</b> 7", scheduled=True)
    page = tmp_path / "report.html"
    assert copy.run("report", "--out", page).exit_code == 0
    assert all(part in page.read_text() for part in ("&lt;b&gt;ticket", "2 excised.", "this register lacks"))
    assert copy.run("report", "--out", page, "--personal-data-days", "1").exit_code == 3
    assert copy.run("report", "--out", page, "--content-retain-days", "4000").exit_code == 3
    copy.made.events.remove(1, 4)
    assert copy.run("report", "--out", page).exit_code == 1
    assert "1 damaged, 2 excised." in page.read_text()


@pytest.mark.parametrize("excised", [(), (0,), (1,), (0, 1)])
def test_copies_with_different_salts_are_one_event(tmp_path, excised):
    twice, locked_too = call("twice"), call("both topics")
    other = call("other", event_id=twice["event_id"], tool_name="other")
    made = Erasable([twice, twice, other, locked_too], days=3650).with_locked(encode(locked_too))
    made.excise(0, [*excised, 3])
    copy = Copied(made, tmp_path)
    assert [row["id_conflict"] for row in copy.rows("cat")] == [False, False, True]
    rows = copy.rows("query", "SELECT tool_name, id_conflict FROM events ORDER BY ALL", "--json")
    assert [tuple(row.values()) for row in rows] == [("other", True), ("search", False), ("search", True)]


def test_events_that_differ_in_content_or_in_locked_arguments_stay_apart(tmp_path):
    first, payment = call("a"), call("10", result_summary="paid")
    payments = [split_record(one, locked=["arguments"]) for one in (payment, payment | {"arguments": "20"})]
    made = Erasable([first, first | {"arguments": '{"text":"b"}'}, *payments], days=3650)
    made.excise(0, [2, 3])
    copy = Copied(made, tmp_path)
    assert [row["id_conflict"] for row in copy.rows("cat")] == [False, True, False, True]
    assert copy.rows("query", "SELECT count(*) AS n FROM events WHERE id_conflict", "--json") == [{"n": 4}]


def test_a_call_is_joined_across_the_topics_and_says_that_content_is_gone(tmp_path):
    intent = call("begun", execution_status="started")
    made = Erasable([outcome(intent, result_summary="leak")], days=3650).with_locked(encode(intent))
    copy = Copied(made, tmp_path)
    [row] = copy.rows("timeline", "--session", "s", "--json")
    assert (row["result_summary"], row["content"]) == ("leak", "present")
    made.excise(0, [0])
    [row] = copy.rows("timeline", "--session", "s", "--json")
    assert (row["arguments"], row["result_summary"], row["content"]) == ({"text": "begun"}, "", "excised")
    assert "Content was excised" in copy.run("timeline", "--session", "s").stdout


def test_content_that_the_agent_garbled_hides_no_envelope_and_is_no_tampering(tmp_path):
    garbled = split_record(call("x")) | {"headers": ((CONTENT_HEADER, b"junk"),)}
    copy = Copied(Erasable([garbled], days=3650), tmp_path)
    assert states(copy) == ["unreadable"]
    assert [note["kind"] for note in copy.rows("verify", "--deep", "--json")[0]["notes"]] == ["undecodable"]


def test_a_query_notices_content_that_was_removed_after_it_was_cached(copy):
    states(copy)
    copy.made.events.remove(0, 1)
    result = copy.run("query", "SELECT content FROM events WHERE event_id = 'e1'", "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (1, {"content": "damaged"})


def test_the_next_use_of_a_cache_drops_excised_text_whatever_its_range_or_keys(copy):
    states(copy)
    copy.rows("report", "--retain-days", "5", "--out", copy.cache.parent / "report.html", parse=False)
    assert len(list(copy.cache.iterdir())) == 2
    copy.made.excise(0, [1], remove=False)
    assert states(copy, "--since", "2026-02-01") == []
    assert "text-1" not in on_disk(copy.cache)
    assert copy.run("query", "FROM events", "--cached").exit_code == 2
    assert states(copy)[:3] == states(copy, "--cached")[:3] == ["text-0", "excised", "text-2"]


def test_a_purge_reaches_a_build_that_was_killed_and_spares_what_is_current(copy):
    states(copy)
    next(copy.cache.glob("*/index")).unlink()
    assert purge_cache(copy.open(), copy.cache) == 0
    copy.made.excise(1, [4])
    assert (purge_cache(copy.open(), copy.cache), on_disk(copy.cache)) == (1, set())


def test_an_excision_during_a_build_is_not_kept(copy, monkeypatch):
    archive, real = copy.open(), cache.build_parts

    def excise_meanwhile(*arguments):
        monkeypatch.setattr(cache, "build_parts", real)
        yield from real(*arguments)
        copy.made.excise(0, [1], act=False)
        copy.made.write(copy.root)

    monkeypatch.setattr(cache, "build_parts", excise_meanwhile)
    Cache(copy.cache, archive, 1, 256).refresh(ALL_TIME, lambda _: None, rebuild=False)
    assert on_disk(copy.cache) == {f"text-{number}" for number in (0, 2, 3, 4, 5)}


def test_expired_text_leaves_the_cache_even_without_the_archive(tmp_path):
    made, root = Erasable(), tmp_path / "cache"
    folder = made.write(tmp_path / "copy")

    def cache_at(now):
        return Cache(root, Archive(FolderStore(folder), [KEY.public], retain_days=10, now=now), 1, 256)

    cache_at(hour(24)).refresh(ALL_TIME, lambda _: None, rebuild=False)
    with pytest.raises(ConfigError, match="has expired"):
        cache_at(LONG_AFTER).last_refresh(ALL_TIME)
    assert on_disk(root) == set()
    for sequence in (0, 1):
        (folder / made.content_key(sequence)).unlink()
    cache_at(LONG_AFTER).refresh(ALL_TIME, lambda _: None, rebuild=False)
    with QuerySession(cache_at(LONG_AFTER).last_refresh(ALL_TIME), 256) as session:
        assert list(session.select("SELECT DISTINCT content FROM calls").rows) == [["expired"]]
