import os

import pytest

POLICY = """
[roles.tester]
agents = ["*"]
tools = ["search", "Bash", "shell", "apply_patch"]

[guard.roles.tester]
workspace = "project"
mask_results = true
commands = { ls = [] }
"""

# Set before any framework is imported, and inherited by the servers that tests start.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)


@pytest.fixture
def policy_file(tmp_path):
    path = tmp_path / "guard.toml"
    path.write_text(POLICY)
    (tmp_path / "project").mkdir()
    return path
