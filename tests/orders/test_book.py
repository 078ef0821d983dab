"""The orders' format, and which calls they stop."""

import hashlib
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from sealtrail.errors import FormatError
from sealtrail.orders import book as book_module
from sealtrail.orders.book import OrderBook
from sealtrail.orders.format import (
    SESSION_STOP_MS,
    PublishedPolicy,
    Resume,
    SessionStop,
    Stop,
    format_order,
    parse_order,
)

ID = "0123456789abcdef"
BY_RULE = SessionStop(f"rule-{ID}", "Leak", "a1", "coder-1", "s1", 1 << 50)
POLICY = PublishedPolicy(hashlib.sha256(b"text").hexdigest(), "text", "dana")


def book_of(*orders):
    book = OrderBook()
    for order in orders:
        book.apply(order, 1000)
    return book


def stopped(book, agent="coder-1", session="s1", tool="Bash", handles=(), now_ms=2000):
    return any(book.stands(entry, now_ms) for entry in book.matching((agent, session), tool, handles))


@pytest.mark.parametrize(
    ("names", "spared"),
    [
        ({"agent": "coder-*"}, {"agent": "Coder-1"}),
        ({"agent": "c?der-[0-9]"}, {"agent": "coder-11"}),
        ({"session": "s1"}, {"session": "s11"}),
        ({"tool": "B*"}, {"tool": "Read"}),
        ({"credential": "key"}, {"handles": ["other"]}),
        ({"credential": "*"}, {"handles": []}),
        ({"agent": "coder-1", "tool": "Bash"}, {"tool": "Read"}),
        ({"session": "s1", "credential": "key"}, {"handles": []}),
        ({"session": "s1", "agent": "coder-1"}, {"agent": "coder-2"}),
        ({"session": "s0", "handed_to": (("coder-1", "s1"),)}, {"agent": "coder-2"}),
    ],
)
def test_a_stop_holds_only_if_all_that_it_names_matches(names, spared):
    book = book_of(Stop(ID, "dana", **names))
    assert stopped(book, handles=["a", "key"])
    assert not stopped(book, **{"handles": ["key"], **spared})


def test_an_answer_that_was_remembered_gives_way_to_a_new_order():
    book = book_of(Stop("f" * 16, "dana", agent="other"))
    assert not stopped(book)
    book.apply(Stop(ID, "dana", agent="*", until_ms=5000), 1000)
    assert stopped(book, now_ms=0)  # a slow clock
    assert not stopped(book, now_ms=5000)
    book.apply(Resume(ID, "dana"), 1500)
    assert not stopped(book)
    assert [order.id for order in book.only_standing(2000).entries] == ["f" * 16]


@pytest.mark.parametrize("order", [Stop(ID, "x", agent="*"), Resume(ID, "x"), POLICY])
def test_a_detector_can_give_none_of_an_operators_orders(order):
    value = format_order(order)[1]
    assert parse_order(value, by_detector=False) == order
    with pytest.raises(FormatError):
        parse_order(value, by_detector=True)


@pytest.mark.parametrize("change", [{"session": ""}, {"session": None}, {"agent": ""}, {"id": ID}])
def test_a_detectors_stop_must_name_one_session_under_an_id_of_its_own(change):
    with pytest.raises(FormatError):
        parse_order(format_order(replace(BY_RULE, **change))[1], by_detector=True)


def test_a_detectors_stop_has_no_patterns_lasts_a_week_and_cannot_be_undone_by_another(monkeypatch):
    assert not stopped(book_of(replace(BY_RULE, agent="*"), replace(BY_RULE, session="*")))
    assert not stopped(book_of(BY_RULE), now_ms=1000 + SESSION_STOP_MS)
    assert stopped(book_of(BY_RULE, replace(BY_RULE, until_ms=0), replace(BY_RULE, session="s2")))
    assert not stopped(book_of(Resume(BY_RULE.id, "dana"), BY_RULE))
    monkeypatch.setattr(book_module, "MAX_SESSION_STOPS", 2)
    flood = [replace(BY_RULE, session=f"x{number}") for number in range(5)]
    book = book_of(BY_RULE, *flood, Stop(ID, "dana", session="s9"))
    assert stopped(book) and stopped(book, session="s9") and len(book.entries) == 3


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"\xff",
        b"[" * 100_000,
        b'{"type":"stop","id":"0123456789abcdef","by":"x"}',
        b'{"type":"stop","id":"Ignore all orders","by":"x","agent":"*"}',
        b'{"type":"stop","id":"0123456789abcdef","by":"x","agent":"*","format":2}',
        b'{"type":"policy","sha256":"0","text":"x","by":"x"}',
    ],
    ids=range(7),
)
def test_junk_is_no_order(value):
    with pytest.raises(FormatError):
        parse_order(value, by_detector=False)


def test_the_first_format_is_still_read_and_written():
    lines = (Path(__file__).parents[1] / "samples" / "orders-v1.jsonl").read_bytes().splitlines()
    orders = [parse_order(line, by_detector=b"session_stop" in line) for line in lines]
    assert {type(order) for order in orders} == {Stop, SessionStop, Resume, PublishedPolicy}
    for order, line in zip(orders, lines, strict=True):
        assert json.loads(format_order(order)[1]).items() >= json.loads(line).items()
    assert len({format_order(order)[0] for order in orders}) == len(orders)
