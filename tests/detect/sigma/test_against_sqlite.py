"""pySigma's SQLite backend shares the parser with our engine, and nothing else."""

import json
import random
import re
import sqlite3
from dataclasses import replace

import pytest
from sigma.backends.sqlite import sqliteBackend
from sigma.collection import SigmaCollection

from sealtrail.policy.model import EpisodeLimits
from sealtrail.rules.sigma.episodes import Episodes
from tests.detect.sigma.stream import START_MS, Stream, correlation, detection, event, rule_set, text_of, tool

WORDS = ["ab", "AB", "abc", "a*c", "b_c", "x/ab/y", "c%", "a\\b", "ba"]
COLUMNS = ("agent_id", "session_id", "tool_name", "arguments.p", "arguments.q", "arguments.n", "arguments.ip")


def generate(chance, count):
    """Events at distinct times, since the backend cannot order those of one moment."""
    seconds, timed = 0, []
    for _ in range(count):
        seconds += chance.choice((1, 1, 2, 5, 10, 30))
        arguments = {"p": chance.choice(WORDS), "q": chance.choice(WORDS), "n": chance.randrange(-2, 9)}
        arguments["ip"] = f"10.{chance.choice((0, 15, 16, 200))}.0.1"
        arguments = {name: value for name, value in arguments.items() if chance.random() < 0.85}
        agent = chance.randrange(4)
        names = {"agent_id": f"agent{agent}", "session_id": chance.choice(("s1", "S1", "s2"))}
        timed.append((seconds, agent % 3, event(chance.choice("abc"), arguments=arguments, **names)))
    return timed


def database(timed):
    db = sqlite3.connect(":memory:")
    db.create_function("regexp", 2, lambda pattern, text: text is not None and bool(re.search(pattern, text)))
    db.execute(f"CREATE TABLE logs (timestamp, {', '.join(f'`{name}`' for name in COLUMNS)})")
    for seconds, _, fields in timed:
        flat = fields | {f"arguments.{name}": one for name, one in json.loads(fields["arguments"]).items()}
        db.execute(f"INSERT INTO logs VALUES (?{', ?' * len(COLUMNS)})", (seconds, *map(flat.get, COLUMNS)))
    return db


def queries(*documents):
    backend = sqliteBackend(collate_nocase=True, timestamp_format="unix")
    return backend.convert(SigmaCollection.from_yaml(text_of(*documents)))


@pytest.fixture
def firings(monkeypatch):
    """Every match, by title and second, before episodes fold them."""
    seen, add = set(), Episodes.add

    def noting(self, match, opening):
        seen.add((match.heading.title, (match.time_ms - START_MS) // 1000))
        add(self, match, opening)

    monkeypatch.setattr(Episodes, "add", noting)
    return seen


def random_test(chance):
    field = chance.choice(("arguments.p", "arguments.q"))
    texts = chance.sample(
        ["ab", "B", "a?c", "a\\*c", "*c", "b_c", "c%", "a*y", "a\\\\b"], chance.randint(1, 2)
    )
    modifier = chance.choice(
        ("", "|contains", "|startswith", "|endswith", "|contains|all", "|cased", "|contains|cased")
    )
    part = chance.choice(("", "|contains", "|startswith", "|endswith"))
    return chance.choice(
        [
            *[{field + modifier: texts}] * 6,
            {f"{field}|re{chance.choice(('', '|i'))}": chance.choice(("^a", "b$", "a.*c", "[A-Z]"))},
            {f"arguments.n{chance.choice(('', '|gt', '|gte', '|lt', '|lte', '|neq'))}": chance.randrange(6)},
            {field: None},
            {f"{field}|exists": chance.random() < 0.5},
            {"arguments.ip|cidr": chance.choice(("10.0.0.0/12", "10.128.0.0/9"))},
            {f"arguments.p|fieldref{part}": "arguments.q"},
            {"tool_name": chance.sample("ABC", 2)},
        ]
    )


def random_rule(chance, title):
    selections = {
        f"s{n}": {**random_test(chance), **(random_test(chance) if n == 0 else {})} for n in range(3)
    }
    condition = chance.choice(
        (
            "s0",
            "s1 and not s2",
            "s0 or s1 and s2",
            "not (s0 or s1)",
            "1 of s*",
            "all of them",
            "not s0 or not s2",
        )
    )
    rule = {
        "title": title,
        "logsource": {"product": "sealtrail"},
        "detection": selections | {"condition": condition},
    }
    return json.dumps(rule) + "\n"


@pytest.mark.parametrize("seed", range(3))
def test_rules_on_one_event_agree(seed, firings):
    chance = random.Random(seed)
    timed, documents = generate(chance, 150), [random_rule(chance, f"R{n}") for n in range(40)]
    Stream(rule_set(*documents), 3).feed_shuffled(timed, seed).finish()
    db = database(timed)
    expected = {(f"R{n}", row[0]) for n, query in enumerate(queries(*documents)) for row in db.execute(query)}
    assert firings == expected
    assert 1000 < len(expected) < 5000


ALIASES = {"word": {"a": "arguments.p", "b": "arguments.q"}}
BURST = correlation(
    "event_count",
    ["a"],
    ["session_id", "agent_id"],
    title="Burst",
    top={"name": "burst"},
    condition={"gte": 2},
)
CORRELATIONS = {
    "count": [correlation("event_count", ["a", "b"], condition={"gte": 5})],
    "count exactly, in no groups": [correlation("event_count", ["a"], [], "30s", condition={"eq": 2})],
    "count by content": [correlation("event_count", ["a"], ["arguments.p"], "5m", condition={"gt": 2})],
    "overlapping rules": [
        detection({"arguments.n|gt": 3}, name="big"),
        correlation("event_count", ["a", "big"], condition={"gte": 4}),
    ],
    "values": [correlation("value_count", ["a", "c"], condition={"field": "arguments.p", "gte": 3})],
    "agents": [
        correlation("value_count", ["b"], ["arguments.ip"], "2m", condition={"field": "agent_id", "gt": 1})
    ],
    "sum": [correlation("value_sum", ["a", "b"], condition={"field": "arguments.n", "gt": 12})],
    "average": [correlation("value_avg", ["a"], condition={"field": "arguments.n", "lte": 2})],
    "temporal": [correlation("temporal", ["a", "b", "c"], timespan="30s")],
    "two of three": [correlation("temporal", ["a", "b", "c"], timespan="10s", condition={"gte": 2})],
    "aliases": [correlation("temporal", ["a", "b"], ["word"], aliases=ALIASES)],
    "ordered": [correlation("temporal_ordered", ["a", "b", "c"])],
    "chained": [BURST, correlation("temporal_ordered", ["burst", "c"])],
}


@pytest.mark.parametrize("name", CORRELATIONS)
def test_correlations_agree_in_any_order_of_arrival_and_through_restarts(name, firings):
    documents = [*map(tool, "abc"), *CORRELATIONS[name]]
    rules = replace(rule_set(*documents), episodes=EpisodeLimits(quiet_seconds=40))
    timed = generate(random.Random(name), 400)
    runs = [Stream(rules, 3, key=b"%d" % seed).feed_shuffled(timed, seed) for seed in range(2)]
    for run in runs:
        run.finish()
    rows = database(timed).execute(queries(*documents)[-1])
    expected = {round(row[2]) for row in rows}
    # The backend also reports a window again at an event that adds nothing to it. We do not.
    rule, fields = json.loads(documents[-1])["correlation"], {seconds: one for seconds, _, one in timed}
    if rule["type"] == "temporal_ordered":
        expected = {second for second in expected if fields[second]["tool_name"] == "c"}
    elif field := rule.get("condition", {}).get("field", "").partition(".")[2]:
        expected = {second for second in expected if field in json.loads(fields[second]["arguments"])}
    assert {second for title, second in firings if title == "Together"} == expected
    assert 10 < len(expected) < 300
    first, second = ({uid: alert["count"] for uid, alert in run.latest.items()} for run in runs)
    assert first == second
