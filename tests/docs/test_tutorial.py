"""docs/tutorial.md, by running its commands and comparing their output with what it shows."""

import re
import tomllib
from pathlib import Path

import pytest

from tests.support.commands import run_shell

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.DOTALL)


def shown(language):
    return [text for kind, text in BLOCKS if kind == language]


def is_in(output, excerpt):
    """Whether the output has the excerpt's lines in order. In a line, `…` stands for any text."""
    lines = iter(output.splitlines())
    patterns = (".*".join(map(re.escape, line.split("…"))) for line in excerpt.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def test_the_extras_that_it_installs_exist():
    extras = re.search(r'pip install "\.\[(.*)\]"', shown("sh")[0])[1].split(",")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(extras) <= set(project["optional-dependencies"])


@pytest.mark.long
def test_each_step_prints_what_the_page_shows(deployment, tmp_path):
    desk = tmp_path / "desk"
    desk.mkdir()
    # The deployment stands in for `stack up`, and has the same files.
    (desk / ".sealtrail").symlink_to(deployment.folder)
    env = {"SEALTRAIL_CONFIG": deployment.config, "XDG_CACHE_HOME": tmp_path / "cache"}
    [agent], [policy] = shown("python"), shown("toml")
    (desk / "agent.py").write_text(agent)
    assert policy == deployment.policy_file.read_text()

    first, last = BLOCKS.index(("sh", "python agent.py\n")), BLOCKS.index(("sh", "sealtrail stack down\n"))
    for language, text in BLOCKS[first:last]:
        if language == "sh":
            done = run_shell(text, cwd=desk, env=env)
            assert done.returncode == 0, f"{text}\n{done.stderr}"
        elif language == "text":
            assert is_in(done.stdout, text), done.stdout

    proof = (desk / "proof.json").read_text()
    assert ("send_email" in proof, "web_search" in proof, "ann@example.com" in proof) == (True, False, False)
