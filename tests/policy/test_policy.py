import pytest

from sealtrail.errors import ConfigError
from sealtrail.policy import load_policy, parse_policy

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
