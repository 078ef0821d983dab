"""The four methods that sealing and verifying need from a store."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, Self

from sealtrail.errors import UnavailableError


class OutageError(UnavailableError):
    """The store is away or failing. It has not refused, so the same request may work later."""


class ColdError(UnavailableError):
    """A version is there, but in a storage class from which it must be restored to be read."""

    code = "cold"
    key = ""

    @classmethod
    def at(cls, key: str, problem: str = "", otherwise: str = "") -> Self:
        fix = f"Run `sealtrail restore` for that range, and try again when S3 has finished. {otherwise}"
        error = cls(problem or f"{key} is in cold storage.", fix=fix.strip())
        error.key = key
        return error


@dataclass(frozen=True)
class Version:
    id: str
    size: int
    etag: str
    written_at: datetime | None = field(default=None, compare=False)  # by the store's clock, if it has one
    storage_class: str = field(default="STANDARD", compare=False, repr=False)  # it changes; the bytes do not


@dataclass(frozen=True)
class History:
    """All that was ever written at one key. Object Lock protects versions, not keys."""

    key: str
    versions: tuple[Version, ...] = ()  # oldest first, by listing order: their times can tie
    delete_markers: tuple[str, ...] = ()
    hidden: bool = False  # a delete marker is on top

    @property
    def current(self) -> Version | None:
        return self.versions[-1] if self.versions and not self.hidden else None


@dataclass(frozen=True)
class Stored:
    data: bytes
    locked_until: datetime | None = None  # None unless the lock is in COMPLIANCE mode
    governed_until: datetime | None = None  # None unless it is in GOVERNANCE mode


class Store(Protocol):
    """Keys are relative to the archive's root. Failures raise UnavailableError or ConfigError."""

    location: str
    endpoint: str | None  # the server, without any login. None for a folder.
    has_locks: bool

    def histories(self, prefix: str, *, after: str = "", page_size: int = 1000) -> Iterator[History]:
        """Yield the keys that start with `prefix` and sort after `after`, in order, a page at a time."""

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly under `prefix`, which ends in a slash."""

    def get(self, key: str, version: Version) -> Stored | None:
        """Read `version.size` bytes at most. None if it has gone since it was listed. May raise ColdError."""

    def put(
        self,
        key: str,
        data: bytes,
        *,
        retain_until: datetime,
        over: Version | None,
        sha256: str | None = None,
    ) -> bool:
        """Write under a COMPLIANCE lock, only if `over` is the current version (None: there is none).

        Returns False if the condition failed. The cause may be an earlier attempt of this same write.
        `sha256` is that of `data`, if the caller has it. The store refuses bytes that differ from it.
        """


def history_of(store: Store, key: str) -> History:
    first = next(store.histories(key), None)
    return first if first and first.key == key else History(key)
