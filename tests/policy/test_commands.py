import json
import tomllib

import pytest
from click.testing import CliRunner

from sealtrail.cli.main import main
from sealtrail.events.codec import encode
from sealtrail.ingest.rows import to_event
from sealtrail.policy.load import parse_policy
from sealtrail.settings.topics import RULES
from sealtrail.writer.prepare import prepare
from tests.detect.driver import Driver
from tests.detect.events import POLICY, call, calls
from tests.investigating.archives import FolderArchive

TOKEN = "ghp_" + "a1B2" * 9
HOSTILE = ["*", "a?", "[a-z]", "[!x]*]", 'q"]\n[roles.all]\\', "\x1b[2J\u202e\x7f😀", "#'"]


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def row(agent="a", tool="t", status="success", **fields):
    return {"agent_id": agent, "tool_name": tool, "execution_status": status, **fields}


def suggest(tmp_path, rows, *options):
    path = tmp_path / "calls.jsonl"
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return checked(tmp_path, run("policy", "suggest", path, *options))


def checked(tmp_path, suggested):
    assert suggested.exit_code == 0, suggested.stderr
    (tmp_path / "draft.toml").write_text(suggested.stdout)
    assert run("policy", "check", tmp_path / "draft.toml").exit_code == 0
    return suggested.stdout


def alerts(policy, rows):
    """What the rules say of these rows, once they are recorded as `ingest` does it."""
    values = [encode(prepare(to_event(one))) for one in rows]
    return [found for rule in RULES for found in Driver(rule, policy).feed(*values).idle_until(10).findings]


def test_check_names_the_line_of_a_mistake_and_only_warns_of_a_doubt(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(POLICY + 'credential = ["a"]')
    result = run("policy", "check", path)
    assert (result.exit_code, "line 9: " in result.stderr) == (2, True)
    path.write_text(POLICY + 'credentials = ["$CRED{a}"]')
    result = run("policy", "check", path)
    assert (result.exit_code, "warning: line 9: " in result.stderr) == (0, True)


def test_a_policy_that_holds_a_token_is_refused_and_one_that_only_names_some_is_not(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(POLICY + '# password: see the vault\n[max_silence_seconds]\n"svc/api_key" = 86400')
    assert run("policy", "check", path).exit_code == 0
    path.write_text(POLICY + f"# was {TOKEN}")
    result = run("policy", "check", path)
    assert (result.exit_code, "line 9: " in result.stderr, TOKEN in result.stderr) == (2, True, False)


def test_a_pasted_token_alerts_once_recorded_and_a_password_or_a_result_does_not():
    def reasons(**fields):
        return [
            found["unmapped"]["kind"] for found in alerts(POLICY, [row("writer-1", "web_search", **fields)])
        ]

    assert reasons(arguments={"query": f"login with {TOKEN}"}) == ["raw_secret"]
    assert reasons(arguments={"api_key": "0a1b2c3d4e5f"}) == ["raw_secret"]
    assert reasons(arguments={"password": "1j1l-2k3j"}) == []
    assert reasons(arguments={"query": "a"}, result_summary=TOKEN) == []


@pytest.mark.long
def test_real_calls_raise_nothing_under_a_plain_policy_of_the_tools_that_they_used(shared_data, tmp_path):
    source = shared_data / "tool-calls.jsonl"
    text = checked(tmp_path, run("policy", "suggest", source))
    tables = tomllib.loads(text)
    assert (list(tables), {key for role in tables["roles"].values() for key in role}) == (
        ["roles"],
        {"agents", "tools"},
    )
    rows = [json.loads(line) for line in source.read_bytes().splitlines()]
    assert alerts(text, rows) == []
    with_passwords = [one for one in rows if "password" in one["arguments"]]
    assert len(with_passwords) == 9
    assert alerts(text + "[secrets]\npassword_arguments = []", with_passwords)


def test_hostile_names_stay_text_and_match_only_themselves(tmp_path):
    rows = [row(name, name, agent_role=name, credential_handles_used=[name]) for name in HOSTILE]
    text = suggest(tmp_path, rows)
    assert text.replace("\n", "").isprintable()
    assert alerts(text, rows) == []
    policy = parse_policy(text)
    assert sorted(role.name for role in policy.roles) == sorted(HOSTILE)
    for role in policy.roles:
        for patterns in (role.agents, role.tools, role.credentials):
            assert [name for name in [*HOSTILE, "a", "ab", "y]"] if name in patterns] == [role.name]


def test_a_draft_allows_changing_roles_refused_tools_and_the_rate_that_was_seen(tmp_path):
    rows = [row(agent_role="x"), row(tool="u", agent_role="y"), row("b", agent_role="y"), row("c")]
    rows += [row("c", "refused", "rejected")] * 10 + [row("c")] * 9
    text = suggest(tmp_path, rows)
    assert alerts(text, rows) == []
    assert '"refused",  # never seen to run' in text
    assert parse_policy(text).rejections.max_percent == 51
    assert len(alerts(text, [row("b", "u")])) == 1


def test_any_digits_folds_a_numbered_fleet(tmp_path):
    policy = parse_policy(suggest(tmp_path, [row(f"w-{n}") for n in range(10, 20)], "--any-digits"))
    assert policy.roles[0].agents.patterns == ("w-[0-9][0-9]",)


def test_a_draft_from_an_archive_gives_no_alert_on_it(tmp_path):
    archive = FolderArchive(tmp_path).add(*calls(100, rejected=0))
    leak = call(
        tool="put", secret_fingerprints=["masked"], arguments='"[secret]"', credential_handles_used=["k"]
    )
    archive.add(*calls(20, rejected=8), minute=2).add(leak, b"junk", minute=30).seal()
    location = (archive.root, "--key", archive.key_file)
    text = checked(tmp_path, run("policy", "suggest", *location))
    assert parse_policy(text).rejections.max_percent == 41  # once the successes have left the window
    replayed = run("replay", *location, "--policy", tmp_path / "draft.toml")
    assert (replayed.exit_code, replayed.stdout) == (0, "")


@pytest.mark.parametrize(
    ("text", "code", "said"), [("", 3, "no tool calls"), ('\n{"agent_id": 1', 1, "line 2")]
)
def test_a_bad_source_gives_no_draft(tmp_path, text, code, said):
    (tmp_path / "calls.jsonl").write_text(text)
    result = run("policy", "suggest", tmp_path / "calls.jsonl")
    assert (result.exit_code, result.stdout, said in result.stderr) == (code, "", True)
