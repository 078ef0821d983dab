import pytest

from sealtrail.recorder import MemoryRecorder
from tests.screening.keyword_model import write_model

ROLE = """
[roles.helper]
agents = ["*"]
tools = ["*"]

[guard.roles.helper]
workspace = "."
relative_to = "workspace"

[guard.roles.helper.screen]
"""


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("screen") / "model")


@pytest.fixture
def policy_with(tmp_path, model):
    """Writes a policy with these lines in its screen."""

    def write(lines="", model=model):
        (tmp_path / "policy.toml").write_text(f'{ROLE}model = "{model}"\n{lines}\n')
        return tmp_path / "policy.toml"

    return write


@pytest.fixture
def screened(policy_with):
    return lambda *lines, **more: MemoryRecorder(guard=policy_with("\n".join(lines), **more))
