"""Runs an agent in a process of its own."""

import os
import subprocess
import sys
import textwrap

SET_UP = """
import multiprocessing, os, signal, sys
from sealtrail.recorder import Recorder

recorder = Recorder(agent_id="researcher-01")

@recorder.tool
def web_search(query: str) -> str: ...
"""


def run_agent(deployment, code, *, first="", **variables):
    """The agent finds ./sealtrail.toml by itself."""
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(first) + SET_UP + textwrap.dedent(code)]
    return subprocess.run(
        command,
        cwd=deployment.folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
