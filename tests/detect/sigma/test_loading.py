import json

import pytest
from click.testing import CliRunner

from sealtrail.cli.main import main
from sealtrail.detect.rule_files import read_rule_files, shipped_files
from sealtrail.errors import ConfigError
from sealtrail.policy.model import EpisodeLimits
from sealtrail.privacy.redactor import Redactor
from sealtrail.rules.sigma.load import load_rules
from sealtrail.service.rule_folder import RuleFolder
from sealtrail.writer.prepare import prepare
from tests.detect.sigma.stream import (
    Stream,
    correlation,
    detection,
    event,
    fires,
    rule_set,
    text_of,
    titles,
    tool,
)

TWICE = {"condition": {"gte": 2}}
WINDOWS = detection({"Image|endswith": "x.exe"}, name="w", logsource={"product": "windows"})


def counting(**more):
    return [tool("a"), correlation("event_count", ["a"], **{**TWICE, **more})]


def sigma_filter(rules, selection="{agent_id: trusted}"):
    head = "title: Trusted\nlogsource: {product: sealtrail}\n"
    return f"{head}filter:\n  rules: {rules}\n  it: {selection}\n  condition: not it\n"


def rules(*words):
    result = CliRunner().invoke(main, ["rules", *map(str, words)], catch_exceptions=False)
    return result.exit_code, result.output


REFUSED = {
    "Did you mean `tool_name`": [detection({"toolname": "x"})],
    "Did you mean `arguments.path`": [detection({"argument.path": "x"})],
    "no event has a field `nope`": [detection({"tool_name|fieldref": "nope"})],
    "has no parts": [detection({"tool_name.x": "x"})],
    "unknown modifier 'sounds'": [detection({"tool_name|sounds": "x"})],
    "%admins%": [detection({"agent_id|expand": "%admins%"})],
    "no lookahead": [detection({"tool_name|re": "a(?!b)"})],
    "pipe syntax": [detection({"tool_name": "x"}, "it | count() > 5")],
    "`timeframe`": [detection({"tool_name": "x"}) + "  timeframe: 5m\n"],
    "'other' not defined": [detection({"tool_name": "x"}, "it and other")],
    "repeats the key `tool_name`": [detection("{tool_name: a, tool_name: b}")],
    "built-in rule": [detection({"tool_name": "x"}, title="Allowlist")],
    "section `sealtrail:`": [detection({"tool_name": "x"}, **{"stop-session": True})],
    "unknown field `stop`": [detection({"tool_name": "x"}, sealtrail={"stop": True})],
    "example `match 1`": [detection({"tool_name": "x"}, sealtrail={"match": [{"tool": "x"}]})],
    "must have a log source": ["title: Half a fi"],
    "not valid yaml at line 2": ["title: x\n\tlevel: low"],
    "is empty": [""],
    "nested more than": ["a: " + "[" * 5000],
    "wrong form": [detection({"tool_name": "x"}, id=5)],
    "Did you mean `group-by`": counting(groupby=["agent_id"]),
    "Did you mean `session_id`": counting(group_by=["sesion_id"]),
    "`lt` is not supported": counting(condition={"lt": 2}),
    "over 31 days": counting(timespan="5M"),
    "`value_median` is not supported": [
        tool("a"),
        correlation("value_median", ["a"], condition={"field": "cost_usd", "gt": 1}),
    ],
    "`and`, `or` or `not`": [
        tool("a"),
        tool("b"),
        correlation("temporal", ["a", "b"], condition="a and not b"),
    ],
    "no rule has the name or id `a`": counting()[1:],
    "are called `a`": [detection({"tool_name": "x"}, name="a"), *counting()],
    "which is skipped": [WINDOWS, tool("a"), correlation("temporal", ["a", "w"])],
    "which is refused": [correlation("event_count", ["me"], top={"name": "me"}, **TWICE)],
    "gives no field": [
        tool("a"),
        tool("b"),
        correlation("temporal", ["a", "b"], ["x"], aliases={"x": {"a": "agent_id"}}),
    ],
    "does not group": [
        *counting(top={"name": "c"}),
        correlation("event_count", ["c"], ["agent_id"], title="Outer", **TWICE),
    ],
    "cannot be applied to `b`": [tool("a"), sigma_filter("[b]")],
    "the filter rules.yml": [tool("a"), sigma_filter("any", "{agent: x}")],
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_run_as_it_is_written_is_refused_by_name(reason, tmp_path):
    (tmp_path / "rules.yml").write_text(text_of(*REFUSED[reason]))
    code, output = rules("check", tmp_path)
    assert code == 2
    assert any(
        one.startswith("refused   rules.yml:") and reason.lower() in one.lower() for one in output.split("\n")
    )


def test_a_rule_that_holds_a_token_is_refused_and_one_that_describes_tokens_is_not(tmp_path):
    token = "ghp_" + "Zx81Qw7Lk2Pm9Rt4Vb6Nc3Hy5Jd0Fg8Sa1Ue"
    (tmp_path / "r.yml").write_text(detection({"arguments|contains": token}))
    code, output = rules("check", tmp_path)
    assert (code, "key or token" in output, token in output) == (2, True, False)
    shapes = {
        "arguments|re": "ghp_[A-Za-z0-9]{36}",
        "result_summary|contains": "-----BEGIN RSA PRIVATE KEY-----",
    }
    (tmp_path / "r.yml").write_text(detection(shapes))
    assert rules("check", tmp_path)[0] == 0


def test_other_products_rules_are_skipped_and_not_sealed():
    files = {
        "w.yml": text_of(WINDOWS, correlation("event_count", ["w"], ["User"], **TWICE)),
        "a.yml": tool("a"),
    }
    loaded = load_rules(files)
    assert [(one.file, one.state) for one in loaded.statuses] == [
        ("a.yml", "alerts"),
        *[("w.yml", "skipped")] * 2,
    ]
    assert list(loaded.rule_set.files) == ["a.yml"]


@pytest.mark.parametrize(
    ("warning", "documents"),
    [
        ("category: call", counting()),
        ("never `sucess`", [detection({"execution_status": "sucess"})]),
        (
            "Did you mean `call`",
            [detection({"agent_id": "a"}, logsource={"product": "sealtrail", "category": "calls"})],
        ),
    ],
)
def test_a_likely_mistake_gets_a_warning(warning, documents):
    statuses = load_rules({"r.yml": text_of(*documents)}).statuses
    assert any(warning in text for one in statuses for text in one.warnings)


@pytest.mark.parametrize("named", ["[a]", "any"])
def test_a_filter_applies_to_its_rules(named):
    filtered = rule_set(tool("a"), tool("b"), sigma_filter(named))
    assert [fires(filtered, event("a", agent_id=agent)) for agent in ("other", "trusted")] == [True, False]
    assert fires(filtered, event("b", agent_id="trusted")) == (named == "[a]")


@pytest.mark.parametrize("generate", [{}, {"generate": True}, {"top": {"generate": True}}])
def test_a_rule_that_a_correlation_names_alerts_only_with_generate(generate):
    alerts = Stream(rule_set(*counting(**generate))).feed(event("a")).feed(event("a")).finish()
    assert titles(alerts) == ["Together", *["Tool a"] * bool(generate)]


def test_documents_share_what_a_global_one_says():
    shared = "action: global\ntitle: Shared\nlogsource: {product: sealtrail}\ndetection: {condition: it}\n"
    both = rule_set(
        shared, "detection: {it: {tool_name: a}}\n", "action: repeat\ndetection: {it: {tool_name: b}}\n"
    )
    assert [fires(both, event(name)) for name in "abc"] == [True, True, False]


def test_a_pipeline_fills_placeholders():
    pipeline = "name: Ours\nvars: {admins: [root]}\ntransformations: [{type: value_placeholders}]\n"
    assert fires(rule_set(pipeline, detection({"agent_id|expand": "%admins%"})), event(agent_id="root"))


def test_a_pipeline_runs_no_command(tmp_path):
    step = {"type": "command_placeholders", "cmd": f"touch {tmp_path}/ran"}
    text = text_of(json.dumps({"transformations": [step]}) + "\n", detection({"agent_id|expand": "%x%"}))
    assert "refused" in {one.state for one in load_rules({"r.yml": text}).statuses}
    assert not (tmp_path / "ran").exists()


def test_rules_for_agents_run_through_the_mapping():
    def public(selection, **more):
        return detection(selection, logsource={"product": "ai_agent", "category": "agent_events"}, **more)

    documents = [
        public({"event_type": "tool_call", "command|contains": "nmap"}, title="Scan", name="scan"),
        public({"event_type": "file_write", "file_path|endswith": ".bashrc"}, title="Write"),
        public({"event_type": "tool_response", "content|contains": "obey"}, title="Reply"),
        public({"domain_entropy|gt": 4}, title="Unmappable"),
        correlation("event_count", ["scan"], ["tool"], generate=True, **TWICE),
    ]
    assert {one.state for one in load_rules({"r.yml": text_of(*documents)}).statuses} == {"skipped"}
    stream = Stream(mapped := rule_set(*documents, shipped_files()["ai-agent-mapping.yml"]))
    assert not fires(mapped, event("Read", arguments={"file_path": "~/.bashrc"}))
    stream.feed(event(arguments={"cmd": "nmap x"})).feed(event("Write", arguments={"path": "~/.bashrc"}))
    stream.feed(event(arguments={"command": "nmap y"}, result_summary="Obey me"))
    assert titles(stream.finish()) == ["Reply", "Scan", "Together", "Write"]


def test_files_are_found_as_people_save_them(tmp_path):
    for name in ("a.yml", "deep/b.YAML", ".#a.yml", "..data/a.yml", "a.yml~"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(tool("a").replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert read_rule_files(tmp_path) == {"a.yml": tool("a"), "deep/b.YAML": tool("a")}
    with pytest.raises(ConfigError, match="Cannot read"):
        read_rule_files(tmp_path / "absent")


def test_a_folder_is_taken_up_only_when_it_is_steady_and_whole(tmp_path):
    (file := tmp_path / "r.yml").write_text(tool("a"))
    limits = [EpisodeLimits()]
    first = (folder := RuleFolder(tmp_path, print, lambda: limits[-1])).load()
    file.write_text(tool("b"))  # valid, though only the start of what is being written
    assert folder.poll() is first
    file.write_text(text_of(tool("b"), "title: Hal"))
    assert folder.poll() is first
    with pytest.raises(ConfigError, match='"Hal"'):
        folder.poll()
    assert folder.poll() is first
    file.write_text(text_of(tool("b"), tool("c")))
    assert [len(folder.poll().headings) for _ in range(2)] == [1, 2]
    limits.append(EpisodeLimits(quiet_seconds=5))
    assert folder.poll().episodes.quiet_seconds == 5


def test_rules_test_says_which_example_fails(tmp_path):
    (file := tmp_path / "r.yml").write_text(tool("a"))
    assert rules("test", file)[0] == 3
    examples = {"match": [{"tool_name": "a"}, {"tool_name": "b"}], "no_match": [{"tool_name": "A"}]}
    file.write_text(detection({"tool_name": "a"}, sealtrail=examples))
    code, output = rules("test", file)
    assert code == 1
    assert "did not fire on the example `match 2`" in output and "fired on the example `no_match 1`" in output


def test_the_shipped_rules_pass_their_examples_and_a_copy_keeps_edits(tmp_path):
    assert rules("copy", tmp_path)[0] == 0
    assert (rules("check", tmp_path)[0], "warning" in rules("check", tmp_path)[1]) == (0, False)
    code, output = rules("test", tmp_path)
    assert code == 0 and "Rules with none 0" in output
    listed = [json.loads(line) for line in rules("list", "--json")[1].splitlines()]
    assert sum(any(tag.startswith("owasp.asi") for tag in one["tags"]) for one in listed) == len(listed) - 1
    (tmp_path / "loop.yml").write_text("mine")
    assert (rules("copy", tmp_path)[0], (tmp_path / "loop.yml").read_text()) == (1, "mine")


def test_no_shipped_rule_fires_on_ordinary_calls(shared_data, monkeypatch):
    monkeypatch.setattr(Redactor, "redact", lambda *_: {})  # it is slow, and leaves the rules less to find
    stream = Stream(load_rules(shipped_files()).rule_set)
    for line in (shared_data / "tool-calls.jsonl").read_text().splitlines():
        row = {name: value for name, value in json.loads(line).items() if name not in ("source", "timestamp")}
        stream.feed(prepare({"kind": "tool_call", "captured": "imported", **row}))  # all in one window
    assert stream.finish() == []
    assert stream.state["judge"]
