"""Starts bubblewrap, passes on its output, and ends the command at any of its limits."""

import json
import os
import resource
import selectors
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple, TextIO

from sealtrail.errors import RefusedError
from sealtrail.policy.model import GuardLimits
from sealtrail.sandbox.confinement import Confinement
from sealtrail.sandbox.git_settings import git_files, notes_on
from sealtrail.sandbox.protection import Protection

EXIT_LIMIT = 124  # as from `timeout`
WATCH_SECONDS = 0.05
_CHUNK_BYTES = 1 << 16
_INSTALL = "Install bubblewrap 0.8 or later, as with `apt install bubblewrap`."
_ALLOW = (
    "It needs bubblewrap 0.8 or later and user namespaces. On Ubuntu 24.04, load AppArmor's profile "
    "bwrap-userns-restrict. In a container, run with a seccomp profile that allows them."
)

Write = Callable[[bytes], object]


class SandboxError(RefusedError):
    """The sandbox did not start, so the command did not run."""

    code = "no_sandbox"


class Ending(NamedTuple):
    exit_code: int
    notes: list[str]  # what the sandbox did to it, for the model to read


def run(
    confinement: Confinement,
    command: Sequence[str],
    cwd: str,
    stdout: Write,
    stderr: Write,
    *,
    stdin: int | None = subprocess.DEVNULL,
    is_server: bool = False,
) -> Ending:
    """A server lasts as long as its client, so its time and output have no limit."""
    program = _bubblewrap(confinement.workspace)
    if not os.path.isdir(confinement.workspace):
        raise SandboxError(f"Refused: the workspace {confinement.workspace} is missing.", fix="Create it.")
    protection = Protection(confinement)
    files = git_files(_find("git", confinement.workspace), Path(confinement.workspace), protection.hidden)
    with ExitStack() as cleanup:
        home_files = {name: _in_memory(content, cleanup) for name, content in files.items()}
        options = [*confinement.options(home_files), *protection.options(), "--chdir", cwd]
        options += ("--remount-ro", "/dev", "--remount-ro", "/")
        (status, status_end), (gate_end, gate) = _pipe(cleanup), _pipe(cleanup)
        descriptors = status_end.fileno(), gate_end.fileno()
        options += ("--json-status-fd", str(descriptors[0]), "--block-fd", str(descriptors[1]))
        # Through a shell, a missing program is the command's failure and not the sandbox's.
        arguments = [program, *options, "/bin/sh", "-c", 'exec "$@"', "sandbox", *command]
        pipes = subprocess.PIPE
        process = cleanup.enter_context(
            subprocess.Popen(
                arguments,
                stdin=stdin,
                stdout=pipes,
                stderr=pipes,
                env=confinement.environment(),
                pass_fds=(*descriptors, *home_files.values()),
            )
        )
        cleanup.callback(process.kill)
        status_end.close()
        watch = _Watch(process, confinement.limits, is_server)
        try:
            if first := status.readline():
                watch.limit(json.loads(first)["child-pid"])
                gate.close()
            exceeded = watch.follow(stdout, stderr)
        finally:
            watch.end()
            made = protection.set_aside_new()
        ran = b'"exit-code"' in status.read()
    notes = [f"`{path}` is protected, so what the command put there was renamed." for path in made]
    notes += notes_on(watch.last_output)
    if exceeded:
        return Ending(EXIT_LIMIT, [f"The command was ended at its limit of {exceeded}.", *notes])
    if not ran and process.returncode > 0:
        raise SandboxError(f"Refused: the sandbox did not start ({watch.first_complaint}).", fix=_ALLOW)
    return Ending(process.returncode if ran else 128 - process.returncode, notes)


def _bubblewrap(workspace: str) -> str:
    if sys.platform != "linux":
        raise SandboxError("Refused: the sandbox runs only on Linux.", fix="Run the agent in a Linux VM.")
    if not (program := _find("bwrap", workspace)):
        raise SandboxError("Refused: the sandbox needs the program bwrap.", fix=_INSTALL)
    return program


def _find(program: str, workspace: str) -> str | None:
    """Never one that the agent could have written."""
    folders = [f for f in os.get_exec_path() if not Path(os.path.realpath(f)).is_relative_to(workspace)]
    return shutil.which(program, path=os.pathsep.join(filter(os.path.isabs, folders)))


def _in_memory(content: bytes, cleanup: ExitStack) -> int:
    cleanup.callback(os.close, descriptor := os.memfd_create("sandbox"))
    os.pwrite(descriptor, content, 0)
    return descriptor


def _pipe(cleanup: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return cleanup.enter_context(open(reading, "rb")), cleanup.enter_context(open(writing, "wb"))


class _Watch:
    def __init__(self, process: "subprocess.Popen[bytes]", limits: GuardLimits, is_server: bool) -> None:
        self.first_complaint = "no message"
        self.last_output = b""
        self._process, self._limits, self._is_server = process, limits, is_server
        self._deadline = time.monotonic() + limits.command_seconds
        self._output_bytes = 0
        self._init: int | None = None  # the sandbox's first process; when it ends, the kernel ends the rest
        self._init_handle: int | None = None

    def limit(self, init: int) -> None:
        """The kernel's limits act at once. But they count memory for each process, and root is exempt."""
        with suppress(ProcessLookupError):  # its set-up has failed already
            self._init, self._init_handle = init, os.pidfd_open(init)
            for kind, most in (
                (resource.RLIMIT_DATA, self._limits.max_memory_bytes),
                (resource.RLIMIT_NPROC, self._limits.max_processes),
                (resource.RLIMIT_CORE, 0),
            ):
                with suppress(PermissionError):  # the limit is lower already
                    resource.prlimit(init, kind, (most, most))

    def follow(self, stdout: Write, stderr: Write) -> str | None:
        """Returns the limit that was exceeded, if any."""
        assert self._process.stdout and self._process.stderr
        look_at = time.monotonic() + WATCH_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ, stdout)
            selector.register(self._process.stderr, selectors.EVENT_READ, stderr)
            while selector.get_map():  # bubblewrap itself holds both open until the command has ended
                for key, _ in selector.select(WATCH_SECONDS):
                    if not (chunk := os.read(key.fd, _CHUNK_BYTES)):
                        selector.unregister(key.fileobj)
                    elif not self._pass_on(chunk, key.data):
                        return f"{self._limits.max_output_bytes:,} bytes of output"
                if time.monotonic() >= look_at:
                    if exceeded := self._exceeded():
                        return exceeded
                    look_at = time.monotonic() + WATCH_SECONDS
        self._process.wait()
        return None

    def end(self) -> None:
        """Returns once nothing in the sandbox runs any more."""
        self._process.kill()
        self._process.wait()
        if self._init_handle is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._init_handle, signal.SIGKILL)
            with open(self._init_handle, "rb") as handle, selectors.DefaultSelector() as selector:
                selector.register(handle, selectors.EVENT_READ)
                selector.select()

    def _pass_on(self, chunk: bytes, write: Write) -> bool:
        if not self._output_bytes and chunk.startswith(b"bwrap: "):
            self.first_complaint = chunk.splitlines()[0][:200].decode(errors="replace")
        room = len(chunk) if self._is_server else self._limits.max_output_bytes - self._output_bytes
        self._output_bytes += len(chunk)
        self.last_output = (self.last_output + chunk)[-_CHUNK_BYTES:]
        write(chunk[:room])
        return len(chunk) <= room

    def _exceeded(self) -> str | None:
        limits, pages, processes = self._limits, 0, []
        if not self._is_server and time.monotonic() > self._deadline:
            return f"{limits.command_seconds:g} seconds"
        inside = f"/proc/{self._init}/root/proc"
        with suppress(OSError):
            # Until the set-up has changed its root, this path leads to the machine's own processes.
            if os.stat(inside).st_dev != os.stat("/proc").st_dev:
                processes = list(filter(str.isdigit, os.listdir(inside)))
        if len(processes) > limits.max_processes:
            return f"{limits.max_processes:,} processes"
        for pid in processes:
            with suppress(OSError):
                _, resident, shared, *_ = map(int, Path(inside, pid, "statm").read_text().split())
                pages += resident - shared
        if pages * resource.getpagesize() > limits.max_memory_bytes:
            return f"{limits.max_memory_bytes:,} bytes of memory"
        return None


def write_through(stream: TextIO) -> Write:
    def write(chunk: bytes) -> None:
        stream.buffer.write(chunk)
        stream.buffer.flush()

    return write
