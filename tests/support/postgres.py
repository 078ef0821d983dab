"""A real PostgreSQL on a free loopback port. Tests use the fixtures `postgres` and `database_location`."""

import os
import pwd
import secrets
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from sealtrail.stack.programs import from_conda_forge
from tests.support.waiting import wait_until


class Postgres:
    def __init__(self, port, password):
        self._address = f"postgresql://postgres:{password}@127.0.0.1:{port}"
        self.url = f"{self._address}/postgres"

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url, autocommit=True, connect_timeout=30)

    def new_database(self):
        """Return the URL of an empty database."""
        name = f"t{secrets.token_hex(6)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._address}/{name}"

    def is_ready(self):
        import psycopg

        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="sealtrail-postgres-") as name:
        folder, programs, as_user = Path(name), _programs(), {}
        password = secrets.token_hex(16)
        (folder / "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        log = folder / "server.log"
        with log.open("wb") as output:
            options = {"cwd": folder, "env": {"LC_ALL": "C"}, "stdout": output, "stderr": output, **as_user}
            initdb = ["-D", "data", "-U", "postgres", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"]
            made = subprocess.run([programs / "bin" / "initdb", *initdb, "-E", "UTF8"], **options)
            assert made.returncode == 0, log.read_text()
            port = _free_port()
            settings = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
            server = subprocess.Popen([programs / "bin" / "postgres", *settings], **options)
        try:
            postgres = Postgres(port, password)
            wait_until(lambda: server.poll() is not None or postgres.is_ready(), what="PostgreSQL")
            assert server.poll() is None, log.read_text()
            yield postgres
        finally:
            server.send_signal(signal.SIGINT)  # without waiting for clients
            server.wait(60)


def _programs():
    if os.geteuid() != 0:
        return from_conda_forge("postgresql", "17")
    # No other user can read root's cache, and the programs cannot be moved out of it.
    cache = Path(tempfile.gettempdir()) / "sealtrail-test-cache"
    cache.mkdir(mode=0o755, exist_ok=True)
    assert cache.lstat().st_uid == 0, f"{cache} is another user's. Remove it."
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache)):
        return from_conda_forge("postgresql", "17")


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
