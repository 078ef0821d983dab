"""Starts a `sealtrail` command as a fork of a server that has done the imports. See `fork_server`."""

import itertools
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

# Commands take turns on two servers, so that one command and the next differ in their hash seed.
_turns = itertools.cycle(range(2))
_lock = threading.Lock()


def _start_up_variables(env):
    """The variables that Python and the C library read only when a process starts."""
    return {name: env[name] for name in env if re.fullmatch(r"LANG|TZ|(PYTHON|LC_|LD_).*", name)}


_SERVER_VARIABLES = _start_up_variables(os.environ)


def can_fork(env):
    if "PYTEST_VERSION" not in os.environ:  # a benchmark must measure a command's start too
        return False
    if sys.platform != "linux":  # macOS does not support forks of a process that has used its libraries
        return False
    return _start_up_variables(env) == _SERVER_VARIABLES


@cache
def _server(turn):
    """The socket to a server, which ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno())],
            cwd=Path(__file__).parents[2],
            env={"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, **_SERVER_VARIABLES},
            # Pipes, because Python notes at its start whether it can seek in each stream.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
        )
    return server, ours


class ForkedCommand:
    """It has what tests need of `subprocess.Popen`. The three streams are open files."""

    def __init__(self, args, *, env, cwd, stdin, stdout, stderr):
        self.args, self.returncode = args, None
        request = {"args": args, "env": env, "cwd": str(Path(cwd or ".").resolve(strict=True))}
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, _lock:
                server, requests = _server(next(_turns))
                socket.send_fds(requests, [b"."], [file.fileno() for file in (theirs, stdin, stdout, stderr)])
            self._answers = ours.makefile("rb", buffering=0)
            try:
                ours.sendall(json.dumps(request).encode() + b"\n")
                self.pid = int(self._answers.readline())
            except (OSError, ValueError):
                server.kill()
                raise RuntimeError(f"The fork server failed:\n{server.communicate()[1].decode()}") from None

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            answer = select.poll()
            answer.register(self._answers, select.POLLIN)
            if not answer.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._answers:
                self.returncode = int(self._answers.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
