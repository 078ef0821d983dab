import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealtrail.base.times import ALL_TIME, parse_ns
from sealtrail.events.schema import kinds, schema_of
from sealtrail.query import timeline as selecting
from sealtrail.service.deployment import Deployment
from sealtrail.service.investigate import QuerySource, open_session
from sealtrail.settings.sections import Settings
from tests.investigating.archives import call, event, outcome
from tests.support import wait_until

pytestmark = pytest.mark.slow


def at(time):
    return {"timestamp": parse_ns(f"2026-03-02T{time}")}


def names(archive, *args):
    return [row["tool_name"] for row in archive.rows("timeline", *args)]


def session_of(archive):
    source = QuerySource(str(archive.root), (archive.key_file,), cache_root=archive.cache)
    return open_session(Deployment(Settings()), source, archive.open(), ALL_TIME)


def test_two_timelines_share_a_session(archive):
    archive.add(
        call("mine"), call("handed", session_id="c", parent_session_id="s"), call("other", session_id="t")
    ).seal()
    with session_of(archive) as database:
        both = [
            selecting.Timeline(database, selecting.Subject(id), ALL_TIME, "agent", hand_offs=True)
            for id in "st"
        ]
        shown = [[row["tool_name"] for row in timeline.rows(all_kinds=True)] for timeline in both]
    assert shown == [["mine", "handed"], ["other"]]


def test_another_thread_can_interrupt_a_query_and_the_session_goes_on(archive):
    with session_of(archive.add(call()).seal()) as database, ThreadPoolExecutor() as pool:
        endless = pool.submit(
            lambda: list(database.select("SELECT sum(hash(range)) FROM range(1e15::BIGINT)").rows)
        )
        wait_until(lambda: database.interrupt() or endless.done())
        assert endless.exception().code == "interrupted"
        assert list(database.select("SELECT count(*) FROM calls").rows) == [[1]]


def test_ctrl_c_in_a_query_is_no_traceback(archive, request):
    # A shell starts a background job with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def ctrl_c():
        os.kill(os.getpid(), signal.SIGINT)
        while not ended.wait(0.3):  # DuckDB looks for signals only between tasks, and this is one long task
            database.interrupt()

    ended, keyboard = threading.Event(), threading.Timer(0.2, ctrl_c)
    with session_of(archive.add(call()).seal()) as database:
        try:
            with pytest.raises(KeyboardInterrupt):
                keyboard.start()
                list(database.stream("SELECT sum(hash(range)) FROM range(1e15::BIGINT)", ()))
        finally:
            ended.set()
            keyboard.join()


def test_each_call_is_shown_once_in_the_order_it_happened(archive):
    intent = call(
        "pay", "started", arguments={"usd": 5}, credential_handles_used=["bank"], **at("09:00:02.000000001")
    )
    ended = outcome(intent, result_summary="paid", cost_usd=0.5, duration_ms=12.0)
    archive.add(
        intent, intent, call("hung", "started", **at("09:00:03")), call("elsewhere", session_id="t"), ended
    )
    archive.add(call("refused", "rejected", rejection_reason="not listed", **at("09:00:01")), ended).seal()
    rows = archive.rows("timeline", "--session", "s")
    assert [(row["tool_name"], row["execution_status"]) for row in rows] == [
        ("refused", "rejected"),
        ("pay", "success"),
        ("hung", "started"),
    ]
    sealed = archive.rows("cat")[0]
    assert rows[1].keys() >= sealed.keys()
    assert all(
        rows[1][name] == sealed[name] for name in ("timestamp", "record_hash", "arguments", "event_id")
    )
    text = archive.run("timeline", "--session", "s").stdout
    for shown in (
        "UNFINISHED",
        "not listed",
        "bank",
        "paid",
        "12 ms, $0.5000",
        sealed["record_hash"],
        "Calls: 3.",
    ):
        assert shown in text


def hand_offs(archive):
    def handed(agent, session, parent_agent, parent_session):
        fields = {"parent_agent_id": parent_agent, "parent_session_id": parent_session}
        return {"agent_id": agent, "session_id": session, **fields}

    archive.add(
        call("plan", trace_id="ab12", **at("09:01")),
        call("other plan", session_id="s2", **at("09:06")),
        event("session_start", **handed("a", "s", "c", "grandchild")),  # a loop
    )
    archive.add(
        event("session_start", **handed("b", "child", "a", "s")),
        call("research", agent_id="b", session_id="child", **at("09:02")),
        call("fetch", **handed("c", "grandchild", "b", "child"), **at("09:03")),
        call("loose", **handed("d", "", "a", "s"), **at("09:04")),
        call("unrelated", agent_id="d", session_id="", **at("09:05")),
        call("for s2", **handed("b", "child2", "a", "s2"), **at("09:07")),
        call("for a", **handed("e", "child3", "a", ""), **at("09:08")),
        partition=1,
    )
    return archive.seal()


def test_hand_offs_are_followed_from_a_session_an_agent_or_a_trace(archive):
    rows = hand_offs(archive).rows("timeline", "--session", "s")
    family = ["plan", "research", "fetch", "loose"]
    assert [(row["tool_name"], row["hand_off_depth"]) for row in rows] == list(
        zip(family, [0, 1, 2, 1], strict=True)
    )
    assert names(archive, "--trace", "AB12") == family
    assert names(archive, "--agent", "a") == [*family, "other plan", "for s2", "for a"]
    assert names(archive, "--session", "s", "--no-hand-offs") == ["plan"]
    assert "-> b (session child) handed work to c" in archive.run("timeline", "--session", "s").stdout


def test_more_sessions_than_can_be_listed_give_the_same_timeline(archive, monkeypatch):
    listed = names(hand_offs(archive), "--agent", "a")
    monkeypatch.setattr(selecting, "MAX_LISTED_SESSIONS", 1)
    assert names(archive, "--agent", "a") == listed


def test_the_range_is_on_the_agents_clock_and_what_the_other_would_add_is_counted(archive):
    july = {"timestamp": parse_ns("2025-07-31T12:00")}
    archive.add(call("live"), call("imported", captured="imported", **july), call("backdated", **july)).seal()
    assert names(archive, "--agent", "a", "--until", "2025-08-01") == ["imported", "backdated"]
    march = ("--agent", "a", "--since", "2026-03-01")
    assert names(archive, *march) == ["live"]
    assert "the broker's clock puts in the range: 2" in archive.run("timeline", *march).stderr
    assert names(archive, *march, "--clock", "broker") == ["live", "imported", "backdated"]
    assert archive.run("timeline", "--agent", "a").stdout.count("The time is the agent's claim") == 1


def test_doubtful_calls_are_flagged(archive):
    intent, forked = call("twice", "started"), call("forked")
    archive.add(intent, outcome(intent), outcome(intent, "failure"), forked, forked | {"tool_name": "fork"})
    archive.add(outcome(call("orphan"))).seal()
    assert names(archive, "--session", "s") == ["twice", "forked", "fork", "orphan"]
    text = archive.run("timeline", "--session", "s").stdout
    assert [text.count(w) for w in ("2 outcomes name", "another content", "intent was not found")] == [
        1,
        2,
        1,
    ]


def test_agents_text_stays_text(archive):
    evil = "x'); --\x1b]0;title\x07\x9b2J\u202e\r\n2026-03-02T09:00:00.000Z  SUCCESS"
    texts = dict.fromkeys(("session_id", "agent_id", "parent_agent_id", "result_summary", "purpose"), evil)
    extremes = {"timestamp": -(2**63), "cost_usd": 1e308, "duration_ms": -1e308}
    archive.add(
        *(call(evil, arguments={evil: evil}, recipients=[evil], **texts, **extremes) for _ in range(2))
    ).seal()
    for form in ([], ["--json"]):
        result = archive.run("timeline", "--session", evil, *form)
        assert result.exit_code == 0
        assert result.stdout.replace("\n", "").isprintable()
        assert "SUCCESS" in result.stdout
        assert "\n2026-03-02T09" not in result.stdout


def test_an_unknown_session_says_so(archive):
    result = archive.add(call()).seal().run("timeline", "--session", "nobody")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "No sealed call matches session nobody" in result.stderr
    assert "whole id" not in result.stderr
    assert "whole id" in archive.run("timeline", "--agent", "*").stderr
    assert archive.run("timeline").exit_code == 2


def test_every_kind_is_shown_and_json_has_only_calls_unless_asked(archive, tmp_path):
    others = [kind for kind in kinds() if kind != "tool_call"]
    needed = {"granted": True, "model": "m", "choice": "refund", "cost_usd": 2.0}
    archive.add(call(cost_usd=1.0, **at("09:01")), event("log", session_id="elsewhere"))
    for kind in others:
        fields = {f["name"]: needed.get(f["name"], f.get("default", "x")) for f in schema_of(kind).fields[7:]}
        archive.add(event(kind, session_id="s", **fields))
    archive.seal()
    only_calls = archive.rows("timeline", "--session", "s")
    *events, last = archive.rows("timeline", "--session", "s", "--all-kinds")
    assert only_calls == [last]
    assert events == [row | {"hand_off_depth": 0} for row in archive.rows("cat")[2:]]
    assert "not calls: 11." in archive.run("timeline", "--session", "s", "--json").stderr
    archive.run("timeline", "--session", "s", "--html", page := tmp_path / "page.html")
    for shown in (archive.run("timeline", "--session", "s").stdout, page.read_text()):
        assert all(word in shown for word in [*others, "refund", "$3.00"])


def test_a_credential_that_was_denied_is_not_called_used(archive, tmp_path):
    for session, granted in (("no", False), ("yes", True)):
        names = ["prod_db"]
        archive.add(
            event("credential_access", session_id=session, credential_handles_used=names, granted=granted)
        )
    archive.seal().run("timeline", "--session", "no", "--html", page := tmp_path / "page.html")
    for shown in (archive.run("timeline", "--session", "no").stdout, page.read_text()):
        assert "prod_db was denied" in shown
        assert "used" not in shown
    assert "prod_db was used" in archive.run("timeline", "--session", "yes").stdout


def test_hand_offs_past_the_limit_are_left_out_with_a_warning(archive, monkeypatch):
    monkeypatch.setattr(selecting, "MAX_HAND_OFF_DEPTH", 2)
    archive.add(*(call(str(n), session_id=f"s{n}", parent_session_id=f"s{n - 1}") for n in range(4))).seal()
    assert names(archive, "--session", "s0") == ["0", "1", "2"]
    assert "deep are left out" in archive.run("timeline", "--session", "s0").stderr
    assert "deep are left out" not in archive.run("timeline", "--session", "s1").stderr
