"""Where holds are kept: `holds/SHA256.json`, one locked entry for each placing and each release.

No entry is ever rewritten, and a release names the placings that it ends. So officers who act at once
cannot undo each other, and no clock decides what is in force.
"""

import logging
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Literal, NamedTuple, Protocol

import msgspec
from msgspec import Struct

from sealtrail.archive import History, Store
from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.manifest import Hash, Time
from sealtrail.errors import ConfigError, FormatError
from sealtrail.reader import Finding

FORMAT = 1
FOLDER = "holds/"
MAX_ENTRY_BYTES = 1 << 20
MAX_CASE_CHARS = 200
MAX_TEXT_CHARS = 4000
MAX_ACTIVE = 1000
_KEY = re.compile(rf"{FOLDER}([0-9a-f]{{64}})\.json")

log = logging.getLogger(__name__)


class Attribution(Struct, frozen=True):
    by: str
    reason: str
    at: Time


class Scope(Struct, frozen=True, omit_defaults=True):
    """Narrows whose erasure a hold forbids. Release 0.1.0 ignores it, and holds everybody in the range."""

    pseudonyms: tuple[str, ...] = ()  # one person's
    session: str | None = None
    # Set on the extra entry that flags the objects with imported events. It forbids no erasure itself.
    arrivals: bool = False


EVERYBODY = Scope()


class _Entry(Struct, frozen=True, tag_field="action", omit_defaults=True):
    format: int
    case: str
    act: Attribution


class Placing(_Entry, frozen=True, tag="place"):
    since: Time | None
    until: Time | None
    scope: Scope = EVERYBODY


class Release(_Entry, frozen=True, tag="release"):
    ends: tuple[Hash, ...]


class StoredEntry(NamedTuple):
    id: str
    entry: Placing | Release
    locked_until: datetime | None = None
    written_at: datetime | None = None

    @property
    def key(self) -> str:
        return _key(self.id)


class Ruling(NamedTuple):
    """On a release. One that is `open` does not count yet, since its act may be where this cannot look."""

    state: Literal["counts", "open", "invalid"]
    finding: Finding | None = None


class Judge(Protocol):
    def rule(self, stored: StoredEntry, ended: Collection[Placing]) -> Ruling: ...

    def is_signed(self, stored: StoredEntry) -> bool: ...


@dataclass(frozen=True)
class Hold:
    id: str
    case: str
    span: Span
    placed: Attribution
    released: Attribution | None = None
    scope: Scope = EVERYBODY
    release_id: str | None = None
    release_is_open: bool = False  # it is in force, but a release may be about to count

    @property
    def key(self) -> str:
        return _key(self.id)

    def is_for(self, case: str) -> bool:
        return self.case.casefold() == case.casefold()

    def touches(self, span: Span) -> bool:
        pairs = ((self.span.since, span.until), (span.since, self.span.until))
        return all(since is None or until is None or since < until for since, until in pairs)


class HoldRegister:
    """Entries never change, so reading again costs one listing.

    Without a judge it believes every release, so whoever acts on one uses `releases.register_of`.
    """

    def __init__(self, store: Store, judge: Judge | None = None) -> None:
        self._store, self._judge = store, judge
        self._entries: dict[str, StoredEntry | None] = {}
        self.rulings: dict[str, Ruling] = {}  # by the release's id
        self._judging = threading.Lock()

    def holds(self) -> list[Hold]:
        """Every hold, released ones too, oldest first."""
        for history in self._store.histories(FOLDER):
            name = _KEY.fullmatch(history.key)
            if name and history.versions and self._entries.get(name[1]) is None:
                self._entries[name[1]] = self._read(history, name[1])
        holds = {
            id: Hold(id, entry.case, Span(entry.since, entry.until), entry.act, scope=entry.scope)
            for id, entry in self._placings().items()
        }
        for stored, ended, ruling in self._releases():
            for hold in (holds[id] for id in ended if id in holds and not holds[id].released):
                if ruling.state == "counts":
                    holds[hold.id] = replace(
                        hold, released=stored.entry.act, release_id=stored.id, release_is_open=False
                    )
                elif ruling.state == "open":
                    holds[hold.id] = replace(hold, release_is_open=True)
        return sorted(holds.values(), key=lambda hold: (hold.placed.at, hold.scope.arrivals, hold.id))

    def findings(self, span: Span = ALL_TIME) -> list[Finding]:
        """About the releases of the holds that touch the span."""
        ids = {hold.id for hold in self.holds() if hold.touches(span)}
        rulings = (ruling for _, ended, ruling in self._releases() if ids.intersection(ended))
        return [ruling.finding for ruling in rulings if ruling.finding]

    def is_signed(self, id: str | None) -> bool:
        """Whether an officer's signature proves the name in a placing or release that `holds` has given."""
        stored = self._entries.get(id or "")
        return bool(self._judge and stored and self._judge.is_signed(stored))

    def active(self) -> list[Hold]:
        return [hold for hold in self.holds() if hold.released is None]

    def find(self, case: str, span: Span, scope: Scope) -> Hold | None:
        """Returns an identical hold that is in force. If there is none and no room for one, it raises."""
        active = self.active()
        same = next((h for h in active if h.is_for(case) and (h.span, h.scope) == (span, scope)), None)
        if same is None and len(active) >= MAX_ACTIVE:
            raise ConfigError(
                f"{MAX_ACTIVE:,} holds are in force, which is the limit.", fix="Release one first."
            )
        return same

    def place(
        self,
        case: str,
        span: Span,
        act: Attribution,
        retain_days: int,
        scope: Scope = EVERYBODY,
        record: Callable[[str], object] = lambda _: None,
    ) -> Hold:
        """`record` is given the entry's id before it is written, and records the act."""
        id = self._write(Placing(FORMAT, case, act, span.since, span.until, scope), retain_days, record)
        return Hold(id, case, span, act, scope=scope)

    def release(
        self,
        holds: Iterable[Hold],
        case: str,
        act: Attribution,
        retain_days: int,
        record: Callable[[str], object] = lambda _: None,
    ) -> None:
        id = self._write(Release(FORMAT, case, act, tuple(hold.id for hold in holds)), retain_days, record)
        self.rulings[id] = Ruling("counts")  # this login may be unable to read back the act

    def _placings(self) -> dict[str, Placing]:
        stored = filter(None, self._entries.copy().values())
        return {one.id: one.entry for one in stored if isinstance(one.entry, Placing)}

    def _releases(self) -> Iterator[tuple[StoredEntry, list[str], Ruling]]:
        """Each with the placings that it names, oldest first. One whose placings have expired is left out."""
        placings = self._placings()
        for stored in sorted(filter(None, self._entries.copy().values()), key=lambda one: one.entry.act.at):
            named = stored.entry.ends if isinstance(stored.entry, Release) else ()
            if ended := {id: placings[id] for id in named if id in placings}:
                with self._judging:
                    if self._judge and stored.id not in self.rulings:
                        self.rulings[stored.id] = self._judge.rule(stored, ended.values())
                yield stored, list(ended), self.rulings.get(stored.id, Ruling("counts"))

    def _write(self, entry: Placing | Release, retain_days: int, record: Callable[[str], object]) -> str:
        data = msgspec.json.encode(entry) + b"\n"
        record(id := sha256(data).hexdigest())
        retain_until = entry.act.at.replace(microsecond=0) + timedelta(days=retain_days, seconds=1)
        self._store.put(_key(id), data, retain_until=retain_until, over=None)  # if it exists, this is a retry
        return id

    def _read(self, history: History, id: str) -> StoredEntry | None:
        """Takes the version with the right hash, even if it was overwritten or is behind a delete marker."""
        for version in history.versions:
            stored = self._store.get(history.key, version) if version.size <= MAX_ENTRY_BYTES else None
            if stored and sha256(stored.data).hexdigest() == id:
                return StoredEntry(
                    id, _parse(history.key, stored.data), stored.locked_until, version.written_at
                )
        if not self._store.has_locks:
            raise FormatError(
                f"{history.key} was altered, so the holds are not known.", fix="Read the bucket."
            )
        log.warning("%s is no hold: none of its versions has the hash in its name.", history.key)
        return None


def _key(id: str) -> str:
    return f"{FOLDER}{id}.json"


def _parse(key: str, data: bytes) -> Placing | Release:
    try:
        entry: Placing | Release = msgspec.json.decode(data, type=Placing | Release)
        if entry.format == FORMAT:
            return entry
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise ConfigError(f"{key} is in a form that this release does not know.", fix="Upgrade sealtrail.")
