"""litewitness, a real C2SP witness, on loopback. It is built once, into the user's cache."""

import base64
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sealtrail.stack import programs
from tests.support import wait_until

VERSION = "v0.6.1"


def built():
    def build(folder):
        go = shutil.which("go") or programs.from_conda_forge("go-nocgo", "1.26") / "bin" / "go"
        packages = [f"filippo.io/torchwood/cmd/{name}@{VERSION}" for name in ("litewitness", "witnessctl")]
        environment = {**os.environ, "GOBIN": str(folder), "CGO_ENABLED": "0"}
        subprocess.run([go, "install", *packages], env=environment, check=True)

    return programs.cached(f"litewitness-{VERSION}", "litewitness, which Go then builds,", build)


class Litewitness:
    """It signs through an ssh-agent of its own."""

    name = "witness.test/litewitness"

    def __init__(self, folder):
        self._programs, self._folder, self._registered = built(), folder, set()

    def register(self, origin, key_line):
        if origin not in self._registered:
            self._control("add-log", "-origin", origin)
        if (origin, key_line) not in self._registered:
            self._control("add-key", "-origin", origin, "-key", key_line)
        self._registered |= {origin, (origin, key_line)}

    def _control(self, action, *arguments):
        command = [self._programs / "witnessctl", action, "-db", self._folder / "witness.db", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    def __enter__(self):
        with ExitStack() as cleanup:
            agent, fingerprint = self._start_agent(cleanup)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                address = probe.getsockname()
            self.url, log = "http://{}:{}".format(*address), self._folder / "witness.log"
            options = ["-db", self._folder / "witness.db", "-name", self.name, "-ssh-agent", agent]
            options += ["-key", fingerprint, "-listen", self.url.removeprefix("http://")]
            _start(
                cleanup,
                [self._programs / "litewitness", *options],
                stderr=cleanup.enter_context(log.open("w")),
            )
            wait_until(lambda: _listens(address), what="litewitness")
            self.vkey = re.search(r'vkey="?([^\s"]+)', log.read_text())[1]
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _start_agent(self, cleanup):
        found = shutil.which("ssh-agent")
        tools = Path(found).parent if found else programs.from_conda_forge("openssh", "10") / "bin"
        path = (
            Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "agent"
        )  # a socket's path is short
        _start(cleanup, [tools / "ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL)
        wait_until(path.exists, what="ssh-agent")
        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        subprocess.run([tools / "ssh-add", "-q", "-"], input=private, env={"SSH_AUTH_SOCK": path}, check=True)
        blob = base64.b64decode(
            key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1]
        )
        return path, "SHA256:" + base64.b64encode(sha256(blob).digest()).decode().rstrip("=")


def _start(cleanup, command, **options):
    process = cleanup.enter_context(subprocess.Popen(command, **options))
    cleanup.callback(process.terminate)


def _listens(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0
