"""One random key for each identifier, in SQLite or PostgreSQL. The store never sees an identifier."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import Column, Integer, LargeBinary, MetaData, String, Table, delete, select

from sealtrail.database.database import Database
from sealtrail.errors import ConfigError
from sealtrail.privacy.key import PrivacyKey
from sealtrail.privacy.marks import Identifier

SCHEMA_VERSION = 1
_BATCH_ROWS = 500
T = TypeVar("T")

_TABLES = MetaData()
_KEYS = Table(
    "sealtrail_subject_keys",
    _TABLES,
    Column("subject", LargeBinary, primary_key=True),
    Column("key", LargeBinary, nullable=False),
)
# Under another privacy key every person would look unknown, and so already erased.
_OWNER = Table(
    "sealtrail_privacy_key",
    _TABLES,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("key_id", String, nullable=False),
)


class SubjectKeys:
    def __init__(self, location: str, key: PrivacyKey, *, timeout_seconds: float) -> None:
        self._database = Database(
            location, "key store", _TABLES, SCHEMA_VERSION, timeout_seconds=timeout_seconds
        )
        self._key = key
        self._owner_checked = False

    def pseudonyms(
        self, identifiers: Collection[Identifier], *, create: bool = False
    ) -> dict[Identifier, str]:
        """Those that have a key. With `create` that is all: processes that race agree on one."""
        self._check_owner()
        subjects = {self._key.subject(identifier): identifier for identifier in identifiers}
        keys = self._read(list(subjects))
        if create and (new := sorted(subjects.keys() - keys.keys())):  # sorted, or two writers could deadlock
            with self._database.transaction() as connection:
                rows = [{"subject": subject, "key": os.urandom(32)} for subject in new]
                connection.execute(self._database.insert_if_absent(_KEYS), rows)
            keys |= self._read(new)
        return {subjects[subject]: self._key.pseudonym(key) for subject, key in keys.items()}

    def destroy(self, identifiers: Collection[Identifier]) -> bool:
        """Delete their keys. False if the database could not also clear them from its files."""
        self._check_owner()
        with self._database.transaction() as connection:
            for batch in _batches([self._key.subject(identifier) for identifier in identifiers]):
                connection.execute(delete(_KEYS).where(_KEYS.c.subject.in_(batch)))
        return self._database.scrub(_KEYS)

    def close(self) -> None:
        self._database.close()

    def _read(self, subjects: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._database.transaction() as connection:
            queries = (select(_KEYS).where(_KEYS.c.subject.in_(batch)) for batch in _batches(subjects))
            return {row.subject: row.key for query in queries for row in connection.execute(query)}

    def _check_owner(self) -> None:
        if self._owner_checked:
            return
        with self._database.transaction() as connection:
            owner = connection.scalar(select(_OWNER.c.key_id))
            if owner is None:
                connection.execute(
                    self._database.insert_if_absent(_OWNER), {"id": 1, "key_id": self._key.key_id}
                )
                owner = connection.scalar(select(_OWNER.c.key_id))
        if owner != self._key.key_id:
            raise ConfigError(
                "The key store belongs to another privacy key. Check privacy.key_file and privacy.database."
            )
        self._owner_checked = True


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH_ROWS] for start in range(0, len(items), _BATCH_ROWS))
