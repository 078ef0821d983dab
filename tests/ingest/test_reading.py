import json
from io import BytesIO

import pytest

from sealtrail.errors import FormatError
from sealtrail.events.codec import decode, encode
from sealtrail.ingest import lines
from sealtrail.ingest.importer import LineRanges
from sealtrail.ingest.lines import Line, parse_line, read_lines
from sealtrail.ingest.rows import to_event
from sealtrail.writer.prepare import prepare

CALL = {"agent_id": "a", "tool_name": "t", "execution_status": "success"}
MOMENT_NS = 1_754_000_000_000_000_000  # 2025-07-31T22:13:20Z


def read(data):
    return decode(encode(prepare(to_event(parse_line(Line(1, len(data), data))))))


def row(**fields):
    return json.dumps({**CALL, **fields}).encode()


@pytest.mark.parametrize(
    ("written", "extra_ns"),
    [
        ('"2025-07-31T22:13:20.123456789Z"', 123_456_789),
        ('"2025-07-31 22:13:20"', 0),
        ('"2025-08-01T07:13:20+09:00"', 0),
        ("1754000000", 0),
        ('"1754000000.5"', 500_000_000),
        ("1754000000.123456789", 123_456_789),
        ("1754000000123", 123_000_000),
        ("1754000000123456", 123_456_000),
        ("1754000000123456789", 123_456_789),
    ],
)
def test_times_are_exact(written, extra_ns):
    assert read(row()[:-1] + f', "timestamp": {written}}}'.encode())["timestamp"] == MOMENT_NS + extra_ns


def test_fields_as_people_write_them():
    event = read(
        row(
            execution_status=" REJECTED",
            session_id=42,
            rejection_reason=None,
            arguments={"key": "$CRED{prod}", "empty": None},
            credential_handles_used=["given"],
            result_summary={"rows": 2},
            duration_ms=3,
            source="top",
            absent=None,
            stream_seq=9,
            attributes={"source": "inner"},
        )
    )
    assert (event["execution_status"], event["session_id"], event["rejection_reason"]) == (
        "rejected",
        "42",
        "",
    )
    assert event["arguments"] == '{"key":"$CRED{prod}","empty":null}'
    assert event["credential_handles_used"] == ["given", "prod"]
    assert (event["result_summary"], event["duration_ms"]) == ('{"rows":2}', 3.0)
    assert json.loads(event["attributes"]) == {"source": "inner", "source#1": "top", "stream_seq": 9}


def test_another_kind():
    event = read(b'{"kind": "model_call", "agent_id": "a", "model": "m", "tokens_in": 5, "tool_name": "t"}')
    assert (event["kind"], event["tokens_in"], event["attributes"]) == ("model_call", 5, '{"tool_name":"t"}')


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'"private"', "not a JSON object"),
        (b'["private"]', "a JSON array"),
        (b'{"private": 1},\r\n', "part of a JSON array"),
        (b"[\n", "part of a JSON array"),
        (b'{"private": ', "not valid JSON"),
        (b'{"private": 1, }', "comma"),
        (b"// private", "a comment"),
        (b"```json", "backticks"),
        (b"{'private': 1}", "single quote"),
        ("{\u201cprivate\u201d: 1}".encode(), "curly quote"),
        ('{"private":\u00a01}'.encode(), "non-breaking space"),
        (b'{"private": [' + b"{}," * 600_000 + b"{}]}", "more than 1,000,000 values"),
        (b'{"private": "\xe9"}', "not UTF-8"),
        ('{"private": 1}'.encode("utf-16-le"), "UTF-16"),
        (b'{"private": 1, "private": 2}', "same key twice"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too many digits"),
        (row(agent_id=None, tool_name=""), "no `agent_id`, `tool_name`"),
        (row(tool_name=["private"]), "`tool_name` must be text"),
        (row(kind="private"), "no kind of event"),
        (row(kind=["private"]), "no kind of event"),
        (row(kind="stream_close"), "leave it out"),
        (row(execution_status=["private"]), "execution_status"),
        (row(timestamp="01/02/2025"), "year first"),
        (row(timestamp=20250731), "could be a date"),
        (row(timestamp="9999-01-01"), "between the years"),
        (row(timestamp=1e300), "between the years"),
        (row(timestamp=float("nan")), "`timestamp`"),
        (row(cost_usd=float("nan")), "finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_not_the_contents(data, cause):
    with pytest.raises(FormatError, match=cause) as refusal:
        read(data)
    assert "private" not in str(refusal.value)


def test_an_overlong_line_is_skipped_whole(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 8)
    found = list(read_lines(BytesIO(b"x" * 30 + b"\n" + b"x" * 8 + b"\n{}")))
    assert found == [(1, 31, None), (2, 9, None), (3, 2, b"{}")]
    with pytest.raises(FormatError, match="longer than"):
        parse_line(found[0])


def test_line_ranges():
    ranges = LineRanges.parse("9-, 3,4-5,12")
    assert str(ranges) == "3-5,9-"
    assert [number for number in range(1, 11) if number in ranges] == [3, 4, 5, 9, 10]
    assert str(ranges.after(4) | LineRanges.parse("1")) == "1,5,9-"
    for wrong in ("", "0", "5-3", "-4", "a"):
        with pytest.raises(FormatError):
            LineRanges.parse(wrong)
