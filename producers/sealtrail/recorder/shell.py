"""Records, guards and runs one shell command in the sandbox."""

import subprocess
from collections.abc import Callable
from functools import partial

from sealtrail.errors import RefusedError
from sealtrail.guard.gate import Sandboxed
from sealtrail.recorder.calls import Call
from sealtrail.sandbox import Ending, run

KEPT_BYTES = 15_000  # of the output's start, and as much of its end


class Output:
    """The two ends of what a command printed, which is as much as a model can use."""

    def __init__(self) -> None:
        self._kept, self._left_out = bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        self._left_out += len(self._kept[KEPT_BYTES:-KEPT_BYTES])
        del self._kept[KEPT_BYTES:-KEPT_BYTES]

    def text(self, ending: Ending) -> str:
        gap = b"\n[%d bytes are left out]\n" % self._left_out if self._left_out else b""
        printed = (self._kept[:KEPT_BYTES] + gap + self._kept[KEPT_BYTES:]).decode(errors="replace")
        notes = [*ending.notes, f"Exit code {ending.exit_code}."] if ending.exit_code else ending.notes
        return "\n".join([printed.removesuffix("\n"), *notes]).lstrip("\n") if notes else printed


def shell_tool(name: str, new_call: Callable[[Sandboxed], Call]) -> Callable[[str], str]:
    def shell(command: str) -> str:
        """Run a bash command in the workspace, and return its output. Each call starts a new shell there."""
        call = new_call(arguments := Sandboxed(command=command))
        try:
            return str(call.screen(run_shell(lambda _: call, arguments)[1]))
        except RefusedError as refusal:
            return str(refusal)

    shell.__name__ = shell.__qualname__ = name
    return shell


def run_shell(
    new_call: Callable[[Sandboxed], Call],
    arguments: Sandboxed,
    show: tuple[Callable[[bytes], object], Callable[[bytes], object]] | None = None,
) -> tuple[Ending, str]:
    """Raises RefusedError if the command did not run. With `show`, it also gets this process's input."""
    output = Output()

    def write(stream: int, chunk: bytes) -> None:
        output.add(chunk)
        if show:
            show[stream](chunk)

    with new_call(arguments) as call:
        if (confinement := arguments.confinement) is None:
            raise RefusedError("Refused: no guard has said how to confine this command.")
        command, stdin = ["bash", "-c", "--", arguments["command"]], None if show else subprocess.DEVNULL
        try:
            ending = run(
                confinement, command, arguments.cwd, partial(write, 0), partial(write, 1), stdin=stdin
            )
        except RefusedError as refusal:
            call.reject(str(refusal))
            raise
        call.result = text = output.text(ending)
        if ending.exit_code:
            call.fail(f"Exit code {ending.exit_code}. {text}")
    if call._rolled_back:
        ending.notes.append("The command failed, so its changes to the workspace were undone.")
    return ending, output.text(ending)
