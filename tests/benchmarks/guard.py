"""How long the guard takes to judge a shell command, under the ready-made command sets."""

import argparse
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from sealtrail.guard.checks import judge
from sealtrail.guard.local_paths import LocalPaths
from sealtrail.policy.load import parse_policy

POLICY = """
[roles.coder]
agents = ["coder-*"]
tools = ["Bash"]

[guard.roles.coder]
workspace = "project"
compound_commands = true
command_sets = ["read", "git", "python", "node"]
commands = { xargs = [] }
"""
COMMANDS = [
    "git status --short",
    "pytest -q tests 2>&1 | tail -20",
    'cd src && grep -rn "def main" --include="*.py" . | head -10',
    'find . -type f -name "*.py" | xargs grep -l Index | head -5',
    "wc -l src/*.py > sizes.txt",
    "cat > new.py <<'EOF'\n" + "print('hello')\n" * 50 + "EOF\npython new.py",
]


def main(rounds):
    policy = parse_policy(POLICY)
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        (top / "project/src").mkdir(parents=True)
        for n in range(10):
            (top / f"project/src/module{n}.py").touch()
        paths = LocalPaths(
            top, None, top / "state", [top / "policy.toml", top / "state", top / "approvals.db"]
        )
        for command in COMMANDS:
            call, times = {"agent_id": "coder-01", "tool_name": "Bash", "arguments": {"command": command}}, []
            with chdir(top / "project"):
                for _ in range(rounds):
                    started = time.perf_counter()
                    judge(policy, policy.roles[0], call, paths)
                    times.append(time.perf_counter() - started)
            print(f"{statistics.median(times) * 1000:.2f} ms to judge: {command.splitlines()[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=501)
    main(**vars(parser.parse_args()))
