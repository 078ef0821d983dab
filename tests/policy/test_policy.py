from pathlib import Path

import pytest

from sealtrail.errors import ConfigError
from sealtrail.policy.lint import lint_policy as doubts_about
from sealtrail.policy.load import load_policy, parse_policy

TEXT = """\
[roles.solo]
agents = ["*/telecom-solo"]
tools = ["web_search", "read_*", "v[12]?"]

[roles.telecom]
agents = ["gpt-4.1/*"]
"""


def test_the_first_matching_role_holds():
    policy = parse_policy(TEXT)
    assert policy.role_of("gpt-4.1/telecom-solo").name == "solo"
    assert policy.role_of("gpt-4.1/a/b").name == "telecom"
    assert policy.role_of("gpt-4x1/telecom") is None


def test_patterns_match_whole_names_exactly():
    role = parse_policy(TEXT).roles[0]
    assert all(tool in role.tools for tool in ("web_search", "read_", "read_a\nb", "v2x"))
    assert not any(tool in role.tools for tool in ("web_search\n", "Web_search", "unread_a", "v2x\n", ""))
    assert "" not in role.credentials


@pytest.mark.timeout(30)
def test_a_hostile_name_cannot_make_a_pattern_backtrack():
    policy = parse_policy('[roles.r]\nagents = ["*a*a*a*a*a*a*a*a*b"]')
    assert policy.role_of("a" * 900_000) is None


def test_a_file_saved_on_windows_is_the_same_policy(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_policy(path).sha256 == parse_policy(TEXT).sha256


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no roles"),
        ("[roles.a\n", "line 1"),
        ("[role.a]", "Did you mean `roles`"),
        ('[roles.a]\nagents = ["a"]\ntool = []', "Did you mean `tools`"),
        ('[roles.a]\nagents = "a-*"', 'Write agents = ["a-*"]'),
        ('[roles.gpt-4.1]\nagents = ["a"]', 'Write [roles."gpt-4.1"]'),
        ('[roles]\nagents = ["a"]', "is not a role"),
        ("[roles.a]\ntools = []", "missing required field `agents`"),
        ("[roles.a]\nagents = [1]", "agents[0]"),
        (TEXT + "[rejections]\nwindow_seconds = 15", "multiple of 10"),
        (TEXT + "[rejections]\nmax_percent = nan", "max_percent"),
        pytest.param(TEXT + "#" * 250_000, "250,000 bytes", id="too-large"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(tmp_path, text, advice):
    path = tmp_path / "policy.toml"
    path.write_text(text)
    with pytest.raises(ConfigError) as refusal:
        load_policy(path)
    assert str(path) in str(refusal.value)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("ending", "line", "advice"),
    [
        ('tools = [\n  "a", # ]\n  """b\n""",\n  7,\n]', 11, "Put it in quotes"),
        ("\n\ncredential = []", 9, "Did you mean `credentials`"),
        ('tools = ["a" "b"]', 7, "Put a comma"),
        ("tools = [web_search]", 7, "straight quotes"),
        ('tools = ["a",', 7, "close any list"),
        ("tools =\u00a0[]", 7, "non-breaking space"),
        ('[privacy]\npersonal_fields = "a"', 7, "list"),
        ("[roles.solo]", 7, "twice"),
        ('[roles."a.b"]\ntools = []', 7, "Add it"),
        ('[rejections]\n\nmax_percent = "20%"', 9, "plain number"),
        ("[episodes]\nmax_open = 5\nquiet = 1", 9, "Did you mean `quiet_seconds`|Use one of"),
        ('credentials = ["api_key"]\n[credentials.apikey]', 8, "Did you mean `api_key`"),
        ('credentials = ["k"]\n[credentials]\nk.hosts = [\n"a",\n"https://b"]', 11, "host alone"),
        ('[max_silence_seconds]\na = 1\n"b-*" = 1', 9, "whole id"),
    ],
)
def test_a_mistake_names_its_line(ending, line, advice):
    with pytest.raises(ConfigError, match=rf"\Aline {line}: .*({advice})"):
        parse_policy(TEXT + ending)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("re\u00adfund", "invisible"),
        ("refund\u00a0", "non-breaking"),
        ("issue\u00a0refund", "non-breaking"),
        ("refund\uff0a", "full-width"),
        ("\u2018refund\u2019", "curly"),
        ("r\u0435fund", "cyrillic"),
    ],
)
def test_a_name_that_only_looks_right_is_refused_unless_escaped_or_sealed(tmp_path, name, cause):
    path = tmp_path / "policy.toml"
    path.write_text(text := f'{TEXT}tools = ["{name}"]')
    with pytest.raises(ConfigError, match=f"line 7: .*{cause}"):
        load_policy(path)
    assert parse_policy(text).text == text
    escaped = "".join(f"\\u{ord(char):04x}" for char in name)
    path.write_text(text := f'{TEXT}tools = ["{escaped}", "\u691c\u7d22\uff11", "gr\u00f6\u00dfe"]')
    assert load_policy(path).text == text


def test_what_is_valid_but_hardly_meant_is_doubted():
    assert doubts_about(parse_policy(TEXT)) == []
    ending = 'tools = ["read_.*", "files.*"]\n[roles.late]\nagents = ["x",\n"gpt-4.1/a*"]\n'
    ending += "[rejections]\nmax_percent = 0.2"
    regex, shadowed, fraction = doubts_about(parse_policy(TEXT + ending))
    assert regex.startswith("line 7: `read_.*` looks like a regular expression")
    assert shadowed.startswith("line 10: `gpt-4.1/a*` gets the role telecom")
    assert fraction == "line 12: 0.2 means 0.2%. Did you mean 20?"


def test_every_key_of_the_first_format_is_still_read():
    policy = load_policy(Path(__file__).parents[1] / "samples" / "policy-v1.toml")
    assert "enclosures" in policy.guard.arguments_of("send_email").paths
    assert "enclosures" in policy.approvals[0].attachments
    assert (policy.guard.limits_of("mailer").max_steps, policy.rejections.min_calls) == (200, 10)
