"""The names of the table's files, and the index that lists them."""

import gzip
import re
import zlib
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from sealtrail.archive import history_of
from sealtrail.base.files import format_version
from sealtrail.base.partition import Partition
from sealtrail.errors import ConfigError, newer_format
from sealtrail.reader.copies import Copy
from sealtrail.table.bucket import TableBucket, changed_meanwhile

FORMAT = 1
ROOT = "table/"
INDEX = f"{ROOT}index.json.gz"
ROWS = f"{ROOT}events/"  # where engines read
KEYS = f"{ROOT}keys/"
DATE_COLUMN = "period_date"
_NAME = re.compile(rf"(?:{ROWS}|{KEYS}){DATE_COLUMN}=[0-9-]{{10}}/([^/]+)-([0-9]+)-([0-9]{{12}})\.parquet")

Place = tuple[Partition, int]  # of a manifest: its partition and sequence number


class Stretch(NamedTuple):
    """Some of a segment's events, by their own timestamps in whole seconds."""

    first: int
    last: int
    rows: int


class Source(Struct):
    """A manifest that a run has verified."""

    partition: Partition
    sequence: int
    sha256: str
    period: tuple[datetime, datetime]
    retain_until: datetime

    @property
    def place(self) -> Place:
        return self.partition, self.sequence


class Entry(Source):
    """One segment's two files."""

    check_at: datetime  # when to look whether the segment or its content has expired
    copy: Copy | None = None  # None unless the files hold erasable content
    stretches: tuple[Stretch, ...] = ()
    shown: str = ""  # the offsets that the table shows, like `3,7-9`: all but copies of earlier events
    keys_etag: str | None = None  # None if there is no such file
    rows_etag: str | None = None
    is_faulty: bool = False  # so each run reads it again

    @property
    def keys_key(self) -> str:
        return KEYS + self._name

    @property
    def rows_key(self) -> str:
        return ROWS + self._name

    @property
    def lacks_files(self) -> bool:
        return bool(self.shown) and not (self.keys_etag and self.rows_etag)

    @property
    def _name(self) -> str:
        topic, number = self.partition
        return f"{DATE_COLUMN}={self.period[0]:%Y-%m-%d}/{topic}-{number}-{self.sequence:012d}.parquet"


def place_of(key: str) -> Place | None:
    """None for a file that sealtrail would not have named so."""
    match = _NAME.fullmatch(key)
    return (Partition(match[1], int(match[2])), int(match[3])) if match else None


class _Stored(Struct):
    format: int
    archive: str
    days: int | None
    heads: list[Source]
    entries: list[Entry]


class Index:
    def __init__(self, bucket: TableBucket, archive: str, *, afresh: bool = False) -> None:
        """Loads it. `archive` is the archive's location, and `afresh` forgets whatever is stored."""
        self._bucket, self._archive = bucket, archive
        self._data: bytes | None
        self._etag: str | None
        self._data, self._etag = bucket.read(INDEX) or (None, None)
        stored = self._parse(self._data) if self._data is not None and not afresh else None
        self.days = stored.days if stored else None
        # Each partition's next run starts at its head.
        self.heads = {head.partition: head for head in stored.heads} if stored else {}
        self.entries = {entry.place: entry for entry in stored.entries} if stored else {}

    def save(self) -> None:
        """Raises if another run has saved since this one loaded."""
        stored = _Stored(FORMAT, self._archive, self.days, [*self.heads.values()], [*self.entries.values()])
        data = gzip.compress(msgspec.json.encode(stored), compresslevel=1, mtime=0)
        if data != self._data:
            self._data, self._etag = data, self._bucket.replace(INDEX, data, self._etag)
        elif (current := history_of(self._bucket, INDEX).current) is None or current.etag != self._etag:
            raise changed_meanwhile()

    def _parse(self, data: bytes) -> _Stored:
        table = f"The table in {self._bucket.location}"
        try:
            text = gzip.decompress(data)
            if format_version(text) > FORMAT:
                raise newer_format(table)
            stored = msgspec.json.decode(text, type=_Stored)
        except (OSError, EOFError, zlib.error, ValueError):
            raise ConfigError(
                f"{table} has a damaged index.", fix="Run `sealtrail table --rebuild`."
            ) from None
        if stored.archive != self._archive:
            raise ConfigError(
                f"{table} is of another archive, {stored.archive}.",
                fix="Correct archive.table_bucket, or replace that table with `sealtrail table --rebuild`.",
            )
        return stored
