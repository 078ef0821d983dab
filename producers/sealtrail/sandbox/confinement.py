"""What a command may see and write, as bubblewrap's options."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from sealtrail.policy.model import GuardLimits

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_OF_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "fonts"),
    *("passwd", "group", "nsswitch.conf", "hosts", "mime.types", "protocols", "services"),
    *("ssl/certs", "ssl/openssl.cnf", "ca-certificates", "pki/tls/certs", "pki/ca-trust"),
)
_PLAIN_ENVIRONMENT = {"HOME": "/tmp", "LANG": "C.UTF-8", "TERM": "dumb"}


class Confinement(Struct, frozen=True):
    workspace: str  # with its links resolved
    limits: GuardLimits
    own_files: tuple[str, ...] = ()  # the guard's, which stay hidden

    def readable(self) -> list[str]:
        """The folders and files that it sees besides the workspace."""
        home = Path.home()
        pythons = [p for p in (sys.base_prefix, sys.prefix) if not home.is_relative_to(p)]
        chosen = [os.path.expanduser(path) for path in self.limits.visible]
        etc = [*_OF_ETC, "resolv.conf"] if self.limits.network else _OF_ETC
        return [*_SYSTEM, *(f"/etc/{name}" for name in etc), *pythons, *chosen]

    def options(self, home_files: Mapping[str, int]) -> Iterator[str]:
        """Each of `home_files` is copied from its descriptor."""
        yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
        yield from ("--die-with-parent", "--new-session")
        if self.limits.network:
            yield "--share-net"
        yield from ("--proc", "/proc", "--dev", "/dev")
        for scratch in ("/tmp", "/dev/shm"):
            yield from ("--size", str(self.limits.max_memory_bytes // 4), "--tmpfs", scratch)
        for name, descriptor in home_files.items():  # before any real folder is there to be written
            yield from ("--file", str(descriptor), f"{_PLAIN_ENVIRONMENT['HOME']}/{name}")
        for path in self.readable():
            yield from ("--ro-bind-try", path, path)
        yield from ("--bind", self.workspace, self.workspace)

    def environment(self) -> dict[str, str]:
        seen = [self.workspace, *self.readable()]
        folders = [*os.get_exec_path(), "/usr/local/bin", "/usr/bin", "/bin"]
        path = [folder for folder in dict.fromkeys(folders) if any(map(Path(folder).is_relative_to, seen))]
        passed = {name: os.environ[name] for name in self.limits.environment if name in os.environ}
        return {**_PLAIN_ENVIRONMENT, "PATH": os.pathsep.join(path), **passed}
