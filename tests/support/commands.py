"""Runs the real `sealtrail` command in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SEALTRAIL = [sys.executable, "-m", "sealtrail.cli"]


def environment(changes=None):
    """This process's environment with `changes`, in which None removes a variable."""
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_cli(*args, env=None, input=None, cwd=None, timeout=180):
    """Return the CompletedProcess. Its output is text, unless `input` is bytes."""
    return subprocess.run(
        [*SEALTRAIL, *map(str, args)],
        env=environment(env),
        input="" if input is None else input,
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=not isinstance(input, bytes),
    )


class Running(subprocess.Popen):
    """A command in the background. It writes to files, so it never blocks on a full pipe."""

    def __init__(self, *args, env=None, cwd):
        self._folder = Path(tempfile.mkdtemp(prefix="output-", dir=cwd))
        with (self._folder / "stdout").open("wb") as out, (self._folder / "stderr").open("wb") as err:
            super().__init__(
                [*SEALTRAIL, *map(str, args)],
                env=environment(env),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def output(self):
        """Its stdout so far."""
        return (self._folder / "stdout").read_text(errors="replace")

    def log(self):
        """Its stderr so far."""
        return (self._folder / "stderr").read_text(errors="replace")

    def stop(self, timeout=60):
        """Send SIGTERM and return the exit code."""
        self.terminate()
        return self.wait(timeout)


def run_shell(script, *, cwd, env=None, timeout=300):
    """Run a page's commands as typed, with this installation's `sealtrail`, and stop at the first failure."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "-ec", script],
        env=environment({"PATH": path, **(env or {})}),
        input="",
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
    )
