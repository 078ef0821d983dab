"""Runs the real `sealtrail` command in a process of its own."""

import io
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.support.forking import ForkedCommand, can_fork

# For a test that needs a new interpreter, such as one about start-up, imports or peak memory.
SEALTRAIL = [sys.executable, "-m", "sealtrail.cli"]


def environment(changes=None):
    """This process's environment with `changes`, in which None removes a variable."""
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def _start(args, *, env, **options):
    """Fork the command where that is possible, since a new interpreter takes ten times as long."""
    args, env = list(map(str, args)), environment(env)
    if can_fork(env):
        return ForkedCommand(args, env=env, **options)
    return subprocess.Popen([*SEALTRAIL, *args], env=env, **options)


def _pipe():
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")


def _feed(pipe, content):
    with suppress(BrokenPipeError), pipe:  # a command need not read its input
        pipe.write(content)


def _drain(pipe, text):
    with io.TextIOWrapper(pipe) if text else pipe as stream:
        return stream.read()


def run_cli(*args, env=None, input=None, cwd=None, timeout=180):
    """Return the CompletedProcess. Its output is text, unless `input` is bytes."""
    text = not isinstance(input, bytes)
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = _pipe(), _pipe(), _pipe()
    with ThreadPoolExecutor() as threads, stdin, stdout, stderr:
        threads.submit(_feed, to_stdin, (input or "").encode() if text else input)
        outputs = [threads.submit(_drain, pipe, text) for pipe in (from_stdout, from_stderr)]
        process = _start(args, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            process.wait(timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(args, process.wait(), *(output.result() for output in outputs))


class Running:
    """A command in the background. It writes to files, so it never blocks on a full pipe."""

    def __init__(self, *args, env=None, cwd):
        self.args = list(map(str, args))
        self._folder = Path(tempfile.mkdtemp(prefix="output-", dir=cwd))
        with (
            open(os.devnull, "rb") as stdin,
            (self._folder / "stdout").open("wb") as stdout,
            (self._folder / "stderr").open("wb") as stderr,
        ):
            self._process = _start(args, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)

    def __getattr__(self, name):
        """`pid`, `returncode`, `poll`, `wait`, `send_signal` and `kill`, as in `subprocess.Popen`."""
        return getattr(self._process, name)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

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
