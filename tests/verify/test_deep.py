import json
from datetime import timedelta

import pytest

from sealtrail.base.times import Span, to_ns
from sealtrail.chain.keys import SigningKey
from sealtrail.events.codec import encode
from sealtrail.events.signing import sign_event
from sealtrail.policy.load import parse_policy
from sealtrail.verify.archive import verify
from sealtrail.verify.events import check as deep_checks
from sealtrail.verify.events.runner import EventChecks
from tests.investigating.archives import START, FolderArchive, call, event, outcome
from tests.simulation.bench import Bench


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.setattr(deep_checks, "FLUSH_EVENTS", 2)
    monkeypatch.setattr(deep_checks, "MAX_OPEN_INTENTS", 1)
    return FolderArchive(tmp_path, partitions=2)


def numbered(*numbers, **fields):
    return [event("log", **{"stream_id": "s1", "stream_seq": number, **fields}) for number in numbers]


def deep(archive, *options):
    result = archive.run("verify", "--deep", "--json", *options)
    return result.exit_code, json.loads(result.stdout)


def test_a_hole_makes_the_archive_incomplete_only_under_deep_and_another_agent_cannot_fill_it(archive):
    archive.add(*numbered(1, 2, 6), *numbered(0, 3, 4, 5, agent_id="b")).seal()
    assert archive.run("verify").exit_code == 0
    code, report = deep(archive)
    assert (code, [problem["message"] for problem in report["problems"]]) == (
        3,
        [
            "Stream s1 of a has a hole: it lacks number 0.",
            "Stream s1 of a has a hole: it lacks numbers 3 to 5.",
            "Stream s1 of b has a hole: it lacks numbers 1 to 2.",
        ],
    )


def test_events_that_are_late_repeated_or_in_another_partition_are_no_hole(archive):
    events = numbered(0, 1, 2, 3, 4)
    archive.add(events[3], events[2], events[2], events[4]).add(*events[:2], partition=1).seal()
    code, report = deep(archive)
    assert (code, report["notes"]) == (0, [])
    assert any("no end in the range" in line and line.endswith(": 1.") for line in report["unchecked"])


def test_a_stream_that_began_before_the_range_has_no_hole_there(archive):
    archive.add(*numbered(0, 1)).seal().add(*numbered(2, 4)).seal()
    opened = archive.open()
    report = verify(opened, Span(START + timedelta(hours=1)), deep=EventChecks(opened, None))
    assert [problem.message for problem in report.problems] == [
        "Stream s1 of a has a hole: it lacks number 3."
    ]


def test_intents_with_no_outcome_wrong_clocks_and_junk_are_named(archive):
    died, slow, quick = (call(name, "started") for name in ("died", "slow", "quick"))
    hour = 3600 * 10**9
    archive.add(died, slow, quick, outcome(quick), outcome(died, agent_id="impostor"), b"junk")
    archive.add(outcome(slow), partition=1)
    archive.add(call(timestamp=to_ns(START) - hour), call(timestamp=to_ns(START) + hour))
    archive.add(call(timestamp=0, captured="imported"), call(event_id=quick["event_id"])).seal()
    code, report = deep(archive)
    assert (code, sorted((note["offset"], note["kind"]) for note in report["notes"])) == (
        0,
        [(0, "no-outcome"), (5, "undecodable"), (6, "backdated"), (7, "future-dated"), (9, "id-conflict")],
    )


def test_signatures_are_judged_by_the_auditors_policy_alone():
    own, other = SigningKey.generate("own"), SigningKey.generate("other")
    bench = Bench()
    for key in (own, other, None):
        value = encode(event("log", timestamp=to_ns(bench.now)))
        headers = tuple((name.encode(), data) for name, data in [sign_event(key, value)]) if key else ()
        bench.kafka.append(0, to_ns(bench.now) // 10**6, value, headers=headers)
    bench.seal_once()
    policy = parse_policy(
        f'[roles.r]\nagents = ["a"]\n[signers.s]\nagents = ["a"]\nkeys = ["{own.public.format()}"]'
    )

    def findings(policy):
        opened = bench.archive()
        report = verify(opened, deep=EventChecks(opened, policy))
        return (
            report.verdict,
            [(p.offset, p.kind) for p in report.problems],
            "--policy" in str(report.unchecked),
        )

    assert findings(policy) == ("tampered", [(1, "signature-bad"), (2, "signature-missing")], False)
    assert findings(None) == ("intact", [], True)
