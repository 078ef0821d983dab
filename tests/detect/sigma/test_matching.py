import base64

import pytest

from sealtrail.events.codec import encode
from sealtrail.rules.sigma import index
from tests.detect.sigma.stream import START_MS, Stream, detection, event, fires, rule_set, titles


def args(**arguments):
    return event(arguments=arguments)


ENCODED = base64.b64encode(b"run: rm -rf /").decode()
NOON = 1_767_268_800 * 10**9
# A selection, an event that matches it, and one that does not.
CASES = [
    ("{tool_name: BASH}", event("bash"), event("bash2")),
    ("{tool_name|cased: Bash}", event("Bash"), event("bash")),
    ("{arguments.p: 'ÄÖ*'}", args(p="äöx"), args(p="xäö")),
    ("{arguments.p: 'a?c*'}", args(p="a\nc\nd"), args(p="ac")),
    (r"{arguments.p: 'a\*b'}", args(p="a*b"), args(p="axb")),
    (r"{arguments.p|endswith: '\Temp\x.exe'}", args(p="c:\\temp\\x.exe"), args(p="c:\\temp\\xxexe")),
    ("{arguments.p|startswith: ab}", args(p="abc"), args(p="x\nabc")),
    ("{arguments.p|endswith: ab}", args(p="cab"), args(p="cab\n")),
    ("{arguments.p|contains|all: [a, b]}", args(p="b\0a"), args(p="aa")),
    ("{arguments.p: '*'}", args(p=""), args(q="x")),
    ("{arguments.p: ''}", args(p=""), args(q="")),
    ("{arguments.p: null}", args(p=None), args(p="")),
    ("{intent_id: null}", event(), event(intent_id="i")),
    ("{intent_id: ''}", event(), event(intent_id="i")),
    ("{arguments.p|exists: true}", args(p=False), args(q=1)),
    ("{destination_hosts|exists: false}", event(), event(destination_hosts=["h"])),
    ("{cost_usd|exists: true}", event(cost_usd=0.0), event()),
    ("{arguments.p|re: '^a.c$'}", args(p="abc"), args(p="ABC")),
    ("{arguments.p|re|i|s: 'a.c'}", args(p="xA\nC"), args(p="ac")),
    ("{arguments.p|re|m: '^b$'}", args(p="a\nb\nc"), args(p="ab")),
    (r"{arguments.p|re: 'a\*\\?b'}", args(p="a*\\b"), args(p="aab")),
    ("{arguments.n: 5}", args(n=5.0), args(n=50)),
    ("{arguments.n: 5}", args(n="5"), args(n=True)),
    ("{arguments.n: '5'}", args(n=5), args(n=6)),
    ("{arguments.n|gt: 100}", args(n="100.5"), args(n=100)),
    ("{arguments.n|lte: 0}", args(n=[4, 0]), args(n=False)),
    ("{arguments.n|gt: 1}", args(n=10**400), args(n="many")),
    ("{arguments.n|neq: 3}", args(n=4), args(n=3)),
    ("{arguments.force: true}", args(force=True), args(force=1)),
    ("{granted: false}", event(kind="credential_access", granted=False, credential_handles_used=[]), event()),
    ("{destination_hosts: b}", event(destination_hosts=["a", "B"]), event(destination_hosts=["ab"])),
    ("{destination_hosts|all: [a, b]}", event(destination_hosts=["a", "b"]), event(destination_hosts=["a"])),
    ("{arguments.h|cidr: 10.0.0.0/9}", args(h="::ffff:10.127.0.1"), args(h="10.128.0.1")),
    ("{arguments.h|cidr: 'fd00::/8'}", args(h="[fd12::1]"), args(h="fd.example")),
    ("{arguments.p|base64: 'run: rm -rf /'}", args(p=ENCODED), args(p="run: rm -rf /")),
    ("{arguments.p|base64offset|contains: 'rm -rf'}", args(p=ENCODED), args(p="rm -rf")),
    ("{arguments.p|wide|base64offset|contains: ping}", args(p="cABpAG4AZwAgAA=="), args(p="cGluZw==")),
    ("{arguments.p|windash|contains: ' -enc'}", args(p="x /enc"), args(p="x +enc")),
    ("{arguments.a|fieldref: arguments.b}", args(a="X", b="x"), args(a="x")),
    ("{arguments.a|fieldref|contains: agent_id}", args(a="xay"), args(a="xy")),
    ("{arguments.a|fieldref|startswith: agent_id}", args(a="ay"), args(a="ya")),
    ("{arguments.a|fieldref|endswith: agent_id}", args(a="ya"), args(a="ay")),
    ("{timestamp|hour: 12}", event(timestamp=NOON), event()),
    ("{timestamp|hour|gte: 9}", event(timestamp=NOON), event()),
    ("{timestamp|startswith: '2026-01'}", event(timestamp=NOON), event()),
    ("{arguments.a.b: x}", args(a={"b": "x"}), args(b="x")),
    ("{arguments.a.b: x}", args(a=[{"b": "y"}, {"b": "x"}]), args(a=["x"])),
    ("{arguments.a.b: x}", args(a='{"b": "x"}'), args(a="{x")),
    ("{arguments.argv.1: x}", args(argv=["w", "x"]), args(argv=["x"])),
    ("{arguments.p: x}", event(arguments='"{\\"p\\": \\"x\\"}"'), event(arguments="p x")),
    (
        "{arguments.p|contains: x}",
        event(arguments='{"p": "x\\ud800", "n": NaN}'),
        event(arguments="[" * 9999),
    ),
    (
        "{attributes.gen_ai.system: x}",
        event(attributes={"gen_ai.system": "x"}),
        event(attributes={"system": "x"}),
    ),
    ("{result_summary.code: 403}", event(result_summary='{"code": 403}'), event(result_summary="403")),
    ("{arguments|contains: 'é\"/'}", args(a={"b": ['é"/']}), args(a="é/")),
    ("{arguments|contains: force}", args(force=1), args(a=1)),
    ("[mimikatz, 'rm * /']", args(a=["x", "sudo RM -rf /"]), args(a="rm")),
    ("{'|all': [one, two]}", event("one", result_summary="two"), event("one")),
    ("[{tool_name: x}, {agent_id: y}]", event(agent_id="y"), event()),
]


@pytest.mark.parametrize(("selection", "yes", "no"), CASES, ids=[case[0] for case in CASES])
def test_a_selection_means_what_sigma_says(selection, yes, no):
    rules, opposite = rule_set(detection(selection)), rule_set(detection(selection, "not it"))
    assert [fires(one, given) for one in (rules, opposite) for given in (yes, no)] == [
        True,
        False,
        False,
        True,
    ]


def test_rules_do_not_disturb_one_another_in_the_index():
    rules = rule_set(*(detection(case[0], title=f"R{n}") for n, case in enumerate(CASES)))
    for n, (_, yes, no) in enumerate(CASES):
        assert f"R{n}" in titles(Stream(rules).feed(yes).finish())
        assert f"R{n}" not in titles(Stream(rules).feed(no).finish())


def test_selections_combine():
    rules = rule_set("""
        title: Combined
        logsource: {product: sealtrail}
        detection:
          one_a: {tool_name: a}
          one_b: {tool_name: b}
          both_x: {arguments.x: 1}
          both_y: {arguments.y: 1}
          quiet: {agent_id: trusted}
          condition: 1 of one_* and all of both_* and not quiet
    """)
    both = {"x": 1, "y": 1}
    assert fires(rules, event("b", arguments=both))
    assert not fires(rules, event("c", arguments=both), event("a", arguments={"x": 1}))
    assert not fires(rules, event("a", arguments=both, agent_id="trusted"))


@pytest.mark.parametrize(("category", "count"), [("call", 3), ("outcome", 3), ("tool_call", 4), ("log", 0)])
def test_a_category_takes_each_call_once(category, count):
    stream = Stream(
        rule_set(detection({"tool_name": "bash"}, logsource={"product": "sealtrail", "category": category}))
    )
    stream.feed(event(execution_status="started")).feed(event(intent_id="e0.0"))
    stream.feed(event()).feed(event(execution_status="rejected")).finish()
    assert sum(alert["count"] for alert in stream.latest.values()) == count


def test_a_pattern_that_would_backtrack_for_ever_ends():
    assert not fires(rule_set(detection("{arguments.p|re: '(a+)+$'}")), args(p="a" * 200_000 + "!"))


def test_patterns_that_fit_no_single_set_all_run(monkeypatch):
    monkeypatch.setattr(index, "_PATTERNS_IN_A_SET", 3)
    rules = rule_set(detection({"arguments.p|contains": [f"<{n}>" for n in range(20)]}))
    assert all(fires(rules, args(p=f"x<{n}>")) for n in range(20))
    assert not fires(rules, args(p="<20>"))


def test_a_set_that_gives_up_hides_no_match(monkeypatch):
    monkeypatch.setattr(index.re2.Set, "Match", lambda *_: None)
    assert fires(rule_set(detection("{arguments.p|contains: x}")), args(p="axb"))


def test_text_that_is_not_utf8_does_not_hide_a_call():
    stream = Stream(rule_set(detection("{arguments.p|contains: evil}")))
    value = encode({**args(p="evil #"), "event_id": "e"}).replace(b"#", b"\xff")
    stream.matchers[0].feed([(0, START_MS, b"junk", (), b"junk"), (1, START_MS, value, (), value)])
    assert len(stream.finish()) == 1
