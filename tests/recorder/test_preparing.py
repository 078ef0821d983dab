import dataclasses
import hashlib
import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.errors import FormatError
from sealtrail.events.codec import decode, encode
from sealtrail.events.schema import kinds
from sealtrail.writer import values
from sealtrail.writer.prepare import UNREAD, cut_json, field_shapes, prepare

CALL = {"kind": "tool_call", "agent_id": "a", "tool_name": "t", "execution_status": "started"}


def recorded(arguments, **fields):
    return decode(encode(prepare({**CALL, "arguments": arguments, **fields})))


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@dataclasses.dataclass
class Login:
    user: str
    password: str = dataclasses.field(repr=False)


class Hostile:
    def __repr__(self):
        raise RuntimeError("private")


CYCLE = [1]
CYCLE.append(CYCLE)
SHARED = [1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([2**63, 10**30, -0.0], [2**63, 10**30, -0.0]),
        ([1 << 20_000], [hex(1 << 20_000)]),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        ({"\ud800": "a\udfff"}, {"\\ud800": "a\\udfff"}),
        (b"a\xff", {"$bytes": "a\\xff"}),
        (datetime(2026, 1, 31, tzinfo=UTC), "2026-01-31T00:00:00+00:00"),
        (Decimal("1.10"), "1.10"),
        ({"b", "a"}, ["a", "b"]),
        ({1: "x", "1": "y"}, {"1": "x", "1#1": "y"}),
        (Login("ann", "private"), {"user": "ann"}),
        (CYCLE, [1, "[cycle]"]),
        ([SHARED, SHARED], [[1], [1]]),
        ([Hostile()], ["[unreadable Hostile]"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_is_recorded_as_json(value, expected):
    assert repr(strict_json(recorded(value)["arguments"])) == repr(expected)


def test_an_iterator_is_left_for_the_tool():
    numbers = iter([1, 2])
    recorded({"numbers": numbers})
    assert list(numbers) == [1, 2]


def test_a_huge_argument_is_marked_and_hides_nothing():
    body = "é" * 2_500_000 + " $CRED{prod} https://far.example/"
    event = recorded({"body": body, "to": "ann"}, result_summary=body)
    mark = f"[cut: {len(body.encode())} bytes, sha256:{hashlib.sha256(body.encode()).hexdigest()}]"
    arguments = strict_json(event["arguments"])
    assert arguments["to"] == "ann"
    assert arguments["body"].endswith("é" + mark)
    assert event["result_summary"].endswith("é" + mark)
    assert (event["credential_handles_used"], event["destination_hosts"]) == (["prod"], ["far.example"])


def test_padding_hides_no_host_or_handle_in_silence(monkeypatch):
    event = recorded([f"https://h{number}.example $CRED{{c{number}}}" for number in range(500)])
    assert event["destination_hosts"][-1].startswith("[cut: ")
    assert event["credential_handles_used"][-1].startswith("[cut: ")
    assert recorded(["https://a.example"] * 500 + ["https://b.example"])["destination_hosts"] == [
        "a.example",
        "b.example",
    ]
    deep = wide = "https://far.example"
    for _ in range(5000):
        deep = [deep]
    for _ in range(60):
        wide = [0, wide, wide]
    monkeypatch.setattr(values, "MAX_VALUES", 1000)
    for arguments in (deep, wide):
        assert UNREAD in recorded(arguments)["destination_hosts"]
        assert UNREAD in recorded(arguments)["credential_handles_used"]


@pytest.mark.parametrize(
    ("arguments", "hosts"),
    [
        ("see HTTPS://A.Example.:8443/x?y, or (ftp://b.example).", ["a.example", "b.example"]),
        ("https://a.example,https://b.example", ["a.example", "b.example"]),
        ("postgres://ann:hunter2@db.example/x https://ann:123@b.example", ["db.example", "b.example"]),
        ("https://a.example@b.example/", ["b.example"]),
        ("https://a.example\\@b.example/", ["a.example", "b.example"]),
        ('{"u":"https:\\/\\/a.example\\/x"}', ["a.example"]),
        ("http://[2001:db8::1]:80/ https:///a.example", ["[2001:db8::1]", "a.example"]),
        ("https://%61.example https://\uff42\u3002exam\u00adple", ["a.example", "b.example"]),
        ({"https://key.example": 1, "url": "www.a.example/x"}, ["key.example", "www.a.example"]),
        ({"text": "file:///etc/hosts notes.txt ann@mail.example 12:30", "url": "/relative"}, []),
    ],
)
def test_hosts(arguments, hosts):
    assert recorded(arguments)["destination_hosts"] == hosts


@pytest.mark.parametrize("unit", ["$CRED{", "://", ":\\", "\\", "://a@", "http:"])
def test_repeated_fragments_are_scanned_to_the_end(unit):
    event = recorded(":" + unit * (200_000 // len(unit)) + " $CRED{last} https://last.example")
    assert (event["credential_handles_used"][-1], event["destination_hosts"][-1]) == ("last", "last.example")


JSON = st.recursive(
    st.none() | st.integers() | st.builds(lambda text, times: text * times, st.text(), st.integers(0, 300)),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)


@given(JSON, st.integers(256, 4000))
def test_cut_json_fits_and_is_whole_or_marked(value, limit):
    text = cut_json(value, limit)
    assert len(text.encode()) <= limit
    assert strict_json(text) == value or " bytes, sha256:" in text


@pytest.mark.parametrize("kind", kinds())
@pytest.mark.slow
def test_every_field_at_its_limit_still_fits_one_record(kind):
    huge = "x" * 600_000
    filler = {"text": huge, "json": {"a": huge}, "list": [f"{n}{huge[:300]}" for n in range(200)]}
    event = {name: filler[shape] for name, shape in field_shapes(kind).items() if shape in filler}
    event.update(kind=kind, agent_id="a" * 256, captured="imported")
    if kind == "tool_call":
        event["execution_status"] = "success"
    assert decode(encode(prepare(event)))["kind"] == kind


@pytest.mark.parametrize(
    "field",
    [{"agent_id": "private" * 99}, {"cost_usd": "private"}, {"attributes": "private"}, {"recipients": [1]}],
)
def test_a_wrong_field_is_named_without_its_value(field):
    with pytest.raises(FormatError, match=next(iter(field))) as refusal:
        recorded({}, **field)
    assert "private" not in str(refusal.value)
