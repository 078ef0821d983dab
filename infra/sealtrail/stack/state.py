"""What a stack remembers between starts: its identity, secrets and ports."""

import base64
import secrets
import socket
import uuid
from collections.abc import Collection
from pathlib import Path

import msgspec

from sealtrail.base.files import write_atomically
from sealtrail.errors import ConfigError, UnavailableError

FORMAT = 1
LOOPBACK = "127.0.0.1"
# Below the ports that systems lend to outgoing connections, one of which could take ours meanwhile.
_PORTS = range(15_000, 32_000)


class _Versioned(msgspec.Struct, kw_only=True):
    version: int = FORMAT


class State(_Versioned, kw_only=True):
    cluster_id: str
    access_key: str
    secret_key: str
    store_port: int
    # For each broker, the port of its clients and that of its controller.
    broker_ports: list[list[int]]
    broker_properties: dict[str, str] = {}
    store_variables: dict[str, str] = {}
    content: str | None = None  # as in privacy.content

    @classmethod
    def generate(cls, brokers: int) -> "State":
        ports: list[int] = []
        while len(ports) < 1 + 2 * brokers:
            ports.append(free_port(ports))
        return cls(
            cluster_id=base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="),
            access_key=secrets.token_hex(10),
            secret_key=secrets.token_hex(20),
            store_port=ports[0],
            broker_ports=[ports[start : start + 2] for start in range(1, len(ports), 2)],
        )

    @property
    def ports(self) -> list[int]:
        return [self.store_port, *(port for pair in self.broker_ports for port in pair)]

    @property
    def bootstrap_servers(self) -> str:
        return ",".join(f"{LOOPBACK}:{port}" for port, _ in self.broker_ports)

    @property
    def s3_endpoint(self) -> str:
        return f"http://{LOOPBACK}:{self.store_port}"


def read_state(path: Path) -> State:
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Versioned).version > FORMAT:
            raise ConfigError(f"A newer sealtrail wrote {path}.", fix="Upgrade, or use another --dir.")
        return msgspec.json.decode(content, type=State)
    except FileNotFoundError:
        raise ConfigError(
            f"There is no stack in {path.parent}.", fix="Check --dir, or start one with `sealtrail stack up`."
        ) from None
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is damaged ({error}).", fix="Restore it, or use another --dir.") from None


def write_privately(path: Path, content: bytes) -> None:
    """Replace the file in one step, readable by its owner alone."""
    write_atomically(path, content, 0o600)


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port(taken: Collection[int]) -> int:
    for _ in range(1000):
        port = secrets.choice(_PORTS)
        if port not in taken and is_free(port):
            return port
    raise UnavailableError(f"Cannot listen on {LOOPBACK}.", fix="Check that the loopback interface is up.")
