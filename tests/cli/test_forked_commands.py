"""Tests run commands as forks of a warm process. A fork must answer as a new interpreter does."""

import subprocess
import sys

import pytest

from tests.support.commands import SEALTRAIL, environment, run_cli
from tests.support.forking import can_fork


@pytest.mark.parametrize(
    ("words", "env", "code"),
    [
        (["--help"], {}, 0),
        (["no-such-command"], {}, 2),
        (["verify", "no-such-folder"], {"SEALTRAIL_CONFIG": "missing-é.toml"}, 2),
    ],
)
def test_a_fork_gives_the_output_and_exit_code_of_a_new_interpreter(tmp_path, words, env, code):
    forked = run_cli(*words, env=env, cwd=tmp_path)
    new = subprocess.run(
        [*SEALTRAIL, *words], env=environment(env), cwd=tmp_path, capture_output=True, text=True
    )
    assert (forked.returncode, forked.stdout, forked.stderr) == (code, new.stdout, new.stderr)
    assert new.returncode == code


def test_only_a_variable_that_is_read_at_start_up_needs_a_new_interpreter():
    assert can_fork(environment({"LANGSMITH_TRACING": "false"})) == (sys.platform == "linux")
    assert not can_fork(environment({"PYTHONIOENCODING": "cp1252"}))
    assert not can_fork(environment({"TZ": "Pacific/Chatham"}))
