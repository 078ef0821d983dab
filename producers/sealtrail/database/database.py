"""Connections, schema versions and errors, alike for both databases."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from sealtrail.errors import ConfigError, UnavailableError

_ADVISORY_LOCK_ID = 0x5EA17A11
_SNAPSHOT_WAIT_SECONDS = 3
_SNAPSHOT_CHECK_SECONDS = 0.05
_MAX_CONNECTIONS = 8  # to PostgreSQL, of which one stays open
_VERSIONS = sql.Table(
    "sealtrail_schema_versions",
    sql.MetaData(),
    sql.Column("name", sql.String, primary_key=True),
    sql.Column("version", sql.Integer, nullable=False),
)


class Database:
    """It connects, and creates its tables, on first use. Do not use it in a forked child."""

    def __init__(
        self, location: str, name: str, tables: sql.MetaData, version: int, *, timeout_seconds: float
    ) -> None:
        """`location` is a SQLite file or a postgresql:// URL. `name` is stored, and shown in errors."""
        self._name = name
        self._tables = tables
        self._version = version
        self._ready = False
        self._file = None if "://" in location else location
        self._engine = (
            _sqlite(location, timeout_seconds) if self._file else _postgresql(location, name, timeout_seconds)
        )
        self._place = self._file or self._engine.url.set(drivername="postgresql", query={}).render_as_string()

    @contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[sql.Connection]:
        """Commits unless the block raises. `exclusive` transactions run one at a time, across processes.

        SQLite begins the others only at their first write, so put a write's conditions in its WHERE.
        """
        with self._wrap_errors():
            if not self._ready:
                self._prepare()
            with self._engine.begin() as connection:
                if exclusive:
                    self._lock(connection)
                yield connection

    def exists(self) -> bool:
        """Whether its tables have been made. Asking makes nothing."""
        if self._file and not os.path.exists(self._file):
            return False
        with self._wrap_errors(), self._engine.begin() as connection:
            return self._stored_version(connection) is not None

    def insert_if_absent(self, table: sql.Table) -> sql.Insert:
        dialect = import_module(f"sqlalchemy.dialects.{self._engine.dialect.name}")
        statement: sql.Insert = dialect.insert(table).on_conflict_do_nothing()
        return statement

    def scrub(self, table: sql.Table) -> bool:
        """Clear deleted rows from the table's files. False if a reader or a lack of rights prevented it."""
        try:
            with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                if self._file:  # secure_delete has zeroed the pages; a write-ahead log may hold older ones
                    return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                if not _outlast_older_snapshots(connection):
                    return False
                file_of_table = sql.select(sql.func.pg_relation_filenode(sql.cast(table.name, sql.Text)))
                before = connection.scalar(file_of_table)
                connection.exec_driver_sql(f'VACUUM FULL "{table.name}"')  # it only warns a non-owner
                return bool(connection.scalar(file_of_table) != before)
        except SQLAlchemyError:
            return False

    def close(self) -> None:
        self._engine.dispose()

    def _prepare(self) -> None:
        if self._file and not os.path.exists(self._file):
            os.close(os.open(self._file, os.O_CREAT | os.O_WRONLY, 0o600))
        with self._engine.begin() as connection:
            version = self._stored_version(connection)
        if version is None:
            with self._engine.begin() as connection:
                self._lock(connection)
                _VERSIONS.create(connection, checkfirst=True)
                self._tables.create_all(connection)
                connection.execute(
                    self.insert_if_absent(_VERSIONS), {"name": self._name, "version": self._version}
                )
                version = self._stored_version(connection)
        if version != self._version:
            raise ConfigError(
                f"The {self._name} at {self._place} has format {version}, and this release reads "
                f"{self._version}.",
                fix="Upgrade sealtrail.",
            )
        self._ready = True

    def _lock(self, connection: sql.Connection) -> None:
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if self._file else f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_ID})"
        )

    def _stored_version(self, connection: sql.Connection) -> int | None:
        if not sql.inspect(connection).has_table(_VERSIONS.name):
            return None
        query = sql.select(_VERSIONS.c.version).where(_VERSIONS.c.name == self._name)
        version: int | None = connection.scalar(query)
        return version

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            # Only the first line: PostgreSQL's details quote the row.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            raise UnavailableError(
                f"The {self._name} at {self._place} failed ({cause}).",
                fix="Check that it is there and that you may write to it, then try again.",
            ) from None


def how_to_clear(tables: Iterable[str]) -> str:
    """What to tell an operator when `Database.scrub` has failed."""
    return (
        "The rows are deleted, but the database's files may still hold them. Once its open transactions "
        f"have ended, run as its owner `VACUUM FULL {', '.join(tables)}` (PostgreSQL) or "
        "`PRAGMA wal_checkpoint(TRUNCATE)` (SQLite)."
    )


def _outlast_older_snapshots(connection: sql.Connection) -> bool:
    """VACUUM keeps a deleted row for as long as any transaction could still see it."""
    now = connection.scalar(sql.text("SELECT pg_current_xact_id()::xid::text"))
    older = sql.text(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
        "AND pid <> pg_backend_pid() AND age(backend_xmin) > age(CAST(:now AS xid))"
    )
    deadline = time.monotonic() + _SNAPSHOT_WAIT_SECONDS
    while connection.scalar(older, {"now": now}):
        if time.monotonic() > deadline:
            return False
        time.sleep(_SNAPSHOT_CHECK_SECONDS)
    return True


def _sqlite(path: str, timeout_seconds: float) -> sql.Engine:
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=path),
        poolclass=sql.NullPool,  # an open connection must not cross a fork
        connect_args={"timeout": timeout_seconds},
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA synchronous = EXTRA")

    return engine


def _postgresql(location: str, name: str, timeout_seconds: float) -> sql.Engine:
    try:
        url = sql.make_url(location)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise ConfigError(
            f"The {name} must be a SQLite file's path or a postgresql:// URL.", fix="Correct it."
        )
    try:
        return sql.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_size=1,
            max_overflow=_MAX_CONNECTIONS - 1,
            pool_timeout=timeout_seconds,
            pool_pre_ping=True,
            connect_args={
                "connect_timeout": math.ceil(timeout_seconds),
                "options": f"-c lock_timeout={int(timeout_seconds * 1000)}",
            },
            hide_parameters=True,
        )
    except ImportError:
        raise ConfigError(
            f"A {name} in PostgreSQL needs sealtrail's [postgres] extra.", fix="Install it."
        ) from None
