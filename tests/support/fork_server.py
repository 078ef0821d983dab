"""A process that imports sealtrail once, and then forks a copy of itself for each command that a test runs.

Most commands spend longer on imports than on their work. A copy skips the imports, and is still a process
with its own environment, folder, streams, signals and exit code. `tests.support.commands` is the client.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import tempfile
from contextlib import suppress

from tests.support.boto_models import read_boto_models_once

# These start threads when imported, and a fork copies no threads. A command imports them itself.
THREADED_LIBRARIES = ("duckdb", "numpy", "onnxruntime", "pyarrow")
# Only one command needs these, and they would make every copy larger.
RARE_LIBRARIES = ("aiohttp", "fastmcp", "huggingface_hub", "mcp")


def import_commands():
    import sealtrail.cli

    blocked = dict.fromkeys(THREADED_LIBRARIES + RARE_LIBRARIES)
    sys.modules.update(blocked)  # importing a name that is None here raises ImportError
    for module in pkgutil.iter_modules(sealtrail.cli.__path__, "sealtrail.cli."):
        if not module.name.endswith("__main__"):
            with suppress(Exception):  # the command that needs the module meets the error again
                importlib.import_module(module.name)
    for name in blocked:
        del sys.modules[name]


def serve(requests):
    """Fork for each request. Returns only in a command's process, which has then taken on the request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def supervise(connection, *streams):
    """Fork the command, and send the test its process id and, at its end, its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=connection) as test:
        with test.makefile() as lines:
            request = json.loads(lines.readline())
        if (pid := os.fork()) == 0:
            return become_command(streams, **request)
        try:
            for stream in streams:
                os.close(stream)
            test.sendall(b"%d\n" % pid)
            end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            test.sendall(b"%d\n" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))
            test.recv(1)  # the id stays taken until the test has read the code and hung up
        finally:
            os.wait()
            os._exit(0)


def become_command(streams, args, env, cwd):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args
    sys.path[0] = os.getcwd()
    tempfile.tempdir = None  # it remembers TMPDIR


if __name__ == "__main__":
    gc.disable()
    import_commands()
    read_boto_models_once()
    gc.freeze()  # or each copy's collector would touch, and so duplicate, all of this memory
    gc.enable()
    serve(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_module("sealtrail.cli", run_name="__main__", alter_sys=True)
