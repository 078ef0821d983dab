"""One random key for each identifier, in SQLite or PostgreSQL. The store never sees an identifier."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, product, takewhile
from typing import TypeVar

from sqlalchemy import (
    Column,
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    delete,
    func,
    insert,
    select,
    update,
)

from sealtrail.database import Database
from sealtrail.errors import ConfigError
from sealtrail.privacy.key import PrivacyKey, retired_key
from sealtrail.privacy.marks import Identifier

SCHEMA_VERSION = 1
_BATCH_ROWS = 500
_KEY_BYTES = 32
_HASH_BYTES = 32
T = TypeVar("T")

_TABLES = MetaData()
_KEYS = Table(
    "sealtrail_subject_keys",
    _TABLES,
    Column("subject", LargeBinary, primary_key=True),
    Column("key", LargeBinary, nullable=False),
)
# The id of each privacy key, by its number. A wrong key must be refused: it would find nobody's row.
_PRIVACY_KEYS = Table(
    "sealtrail_privacy_key",
    _TABLES,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("key_id", String, nullable=False),
)
_RETIRED = "retired:"  # before a key's id


class SubjectKeys:
    def __init__(
        self, location: str, key: PrivacyKey, *, timeout_seconds: float, old_keys: Iterable[PrivacyKey] = ()
    ) -> None:
        """An agent needs only `key`. To find or erase a person, also give the keys that were rotated out."""
        self._database = Database(
            location, "key store", _TABLES, SCHEMA_VERSION, timeout_seconds=timeout_seconds
        )
        self._key = key
        self._keys = {each.number: each for each in (*old_keys, key)}
        self._registered = False

    def pseudonyms(
        self, identifiers: Collection[Identifier], *, create: bool = False
    ) -> dict[Identifier, str]:
        """Returns the pseudonym of each identifier that has a key, under the current privacy key.

        `create` makes the missing keys. Two processes that do so at once get the same pseudonym.
        """
        self.register()
        subjects = {self._key.subject(identifier): identifier for identifier in identifiers}
        with self._database.transaction() as connection:
            keys = _read(connection, list(subjects))
        if create and (new := sorted(subjects.keys() - keys.keys())):  # sorted, or two writers could deadlock
            with self._database.transaction() as connection:
                if _key_ids(connection)[self._key.number].startswith(_RETIRED):
                    raise retired_key()
                rows = [{"subject": subject, "key": os.urandom(_KEY_BYTES)} for subject in new]
                connection.execute(self._database.insert_if_absent(_KEYS), rows)
                keys |= _read(connection, new)
        return {subjects[subject]: self._key.pseudonym(key) for subject, key in keys.items()}

    def every_pseudonym(self, identifiers: Collection[Identifier]) -> dict[Identifier, list[str]]:
        """Returns the pseudonyms of each identifier that has a key, under the old privacy keys too."""
        subjects, found = self._subjects(identifiers), dict[Identifier, list[str]]()
        with self._exclusive() as connection:
            rows = _read(connection, list(subjects))
        for subject, keys in rows.items():
            identifier, privacy_key = subjects[subject]
            found.setdefault(identifier, []).extend(
                privacy_key.pseudonym(keys[start : start + _KEY_BYTES])
                for start in range(0, len(keys), _KEY_BYTES)
            )
        return found

    def destroy(self, identifiers: Collection[Identifier]) -> bool:
        """Delete their keys. False if the database could not also clear them from its files."""
        with self._exclusive() as connection:
            _delete(connection, list(self._subjects(identifiers)))
        return self._database.scrub(_KEYS)

    def retire_old_keys(self, advance: Callable[[int], None] = lambda _: None) -> bool:
        """Refuse the old keys from now on, and hash their rows again, so that a leaked key finds no row.

        It needs every key. False if the database could not clear the unwrapped rows from its files.
        """
        with self._exclusive() as connection:
            for number, key_id in enumerate(self._key.ids[:-1], 1):
                connection.execute(
                    update(_PRIVACY_KEYS).where(_PRIVACY_KEYS.c.id == number).values(key_id=_RETIRED + key_id)
                )
        for number in range(1, self._key.number):
            position: bytes | None = b""
            while position is not None:
                with self._exclusive() as connection:  # briefly, as agents wait meanwhile
                    position = self._wrap_next_rows(connection, number, position, advance)
        return self._database.scrub(_KEYS)

    def keys_in_use(self) -> list[int]:
        """The numbers of the privacy keys that the store knows and has not retired. It writes nothing."""
        if not self._database.exists():
            return []
        with self._database.transaction() as connection:
            key_ids = self._checked_key_ids(connection)
        return sorted(number for number, key_id in key_ids.items() if not key_id.startswith(_RETIRED))

    def register(self) -> None:
        """Adds this privacy key's id to the store. Raises if the store is another deployment's."""
        if self._registered:
            return
        with self._database.transaction() as connection:
            key_ids = self._checked_key_ids(connection)
            if new := [{"id": n, "key_id": id} for n, id in enumerate(self._key.ids, 1) if n not in key_ids]:
                connection.execute(self._database.insert_if_absent(_PRIVACY_KEYS), new)
                self._checked_key_ids(connection)  # another process may have been first
        self._registered = True

    def require_newest(self) -> None:
        with self._exclusive():
            pass

    def close(self) -> None:
        self._database.close()

    def _checked_key_ids(self, connection: Connection) -> dict[int, str]:
        key_ids = _key_ids(connection)
        if any(key_ids.get(n, id).removeprefix(_RETIRED) != id for n, id in enumerate(self._key.ids, 1)):
            raise ConfigError(
                "The key store belongs to another privacy key.",
                fix="Check privacy.key_file and privacy.database.",
            )
        return key_ids

    @contextmanager
    def _exclusive(self) -> Iterator[Connection]:
        """Requires the newest privacy key, and locks the store: a search would miss a row being wrapped."""
        self.register()
        with self._database.transaction(exclusive=True) as connection:
            if (newest := max(_key_ids(connection))) > self._key.number:
                raise ConfigError(
                    f"The privacy key was rotated: the key store knows key {newest}, and "
                    f"privacy.key_file holds key {self._key.number}.",
                    fix="Put the newest key there, with the old ones beside it.",
                )
            yield connection

    def _subjects(self, identifiers: Collection[Identifier]) -> dict[bytes, tuple[Identifier, PrivacyKey]]:
        """Every subject that the identifiers can have: under each privacy key, and after each wrapping."""
        subjects = {}
        for identifier, key in product(identifiers, self._keys.values()):
            subjects[subject := key.subject(identifier)] = (identifier, key)
            for later in takewhile(self._keys.__contains__, count(key.number + 1)):
                subjects[subject := self._keys[later].wrap(subject)] = (identifier, key)
        return subjects

    def _wrap_next_rows(
        self, connection: Connection, number: int, after: bytes, advance: Callable[[int], None]
    ) -> bytes | None:
        """Move a batch of one privacy key's rows under the next key. Returns the last, if there was any."""
        prefix, subject = self._keys[number].row_prefix, _KEYS.c.subject
        query = select(_KEYS).where(
            subject > max(after, prefix), func.length(subject) == len(prefix) + _HASH_BYTES
        )
        batch = connection.execute(query.order_by(subject).limit(_BATCH_ROWS))
        rows: dict[bytes, bytes] = {row.subject: row.key for row in batch if row.subject.startswith(prefix)}
        if not rows:
            return None
        wrapped = {self._keys[number + 1].wrap(old): key for old, key in rows.items()}
        # An agent with an old key may have made a second key for a subject that is wrapped. Keep both.
        earlier = _read(connection, list(wrapped))
        _delete(connection, [*rows, *earlier])
        connection.execute(
            insert(_KEYS),
            [{"subject": new, "key": earlier.get(new, b"") + key} for new, key in wrapped.items()],
        )
        advance(len(rows))
        return max(rows)


def _key_ids(connection: Connection) -> dict[int, str]:
    return {row.id: row.key_id for row in connection.execute(select(_PRIVACY_KEYS))}


def _read(connection: Connection, subjects: Sequence[bytes]) -> dict[bytes, bytes]:
    queries = (select(_KEYS).where(_KEYS.c.subject.in_(batch)) for batch in _batches(subjects))
    return {row.subject: row.key for query in queries for row in connection.execute(query)}


def _delete(connection: Connection, subjects: Sequence[bytes]) -> None:
    for batch in _batches(subjects):
        connection.execute(delete(_KEYS).where(_KEYS.c.subject.in_(batch)))


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH_ROWS] for start in range(0, len(items), _BATCH_ROWS))
