import pytest

from sealtrail.recorder import MemoryRecorder

ROLE = """
[roles.coder]
agents = ["coder-*"]
tools = ["read_*", "Bash", "Glob", "fetch"]
credentials = ["search_key", "tied_key"]

[credentials.tied_key]
tools = ["fetch"]
hosts = ["api.example"]
"""


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working directory, with links that stay inside and links that do not."""
    root = tmp_path / "work"
    (root / "src/deep").mkdir(parents=True)
    (tmp_path / "work-other").mkdir()
    (root / "out").symlink_to(tmp_path / "work-other")
    (root / "dangling").symlink_to(tmp_path / "not-yet")
    (root / "inner").symlink_to(root / "src/deep")
    (root / "src/up").symlink_to(tmp_path)
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def guarded(tmp_path, workspace):
    """Makes a guarded recorder, with these lines under the role's table in [guard]."""

    def make(bounds='workspace = "work"', agent_id="coder-01", **options):
        (tmp_path / "policy.toml").write_text(f"{ROLE}\n[guard.roles.coder]\n{bounds}\n")
        return MemoryRecorder(agent_id, guard=tmp_path / "policy.toml", **options)

    return make
