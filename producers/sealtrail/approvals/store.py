"""Requests and their receipts, in SQLite or PostgreSQL. Each move is one conditional statement.

    pending -> approved -> consuming -> consumed
    approved -> pending, once a rewording of its call has run
    pending -> denied            pending, approved -> expired, void

Nothing read from here is trusted to allow a call: only a reviewer's signature does.
"""

import os
import weakref
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

from sealtrail.approvals.location import database_location
from sealtrail.base.times import now_ms
from sealtrail.database import Database
from sealtrail.settings.sections import Settings

SCHEMA_VERSION = 1
OPEN = ("pending", "approved")
MAX_SIBLINGS = 100
_PAGE_ROWS = 100

_TABLES = sql.MetaData()
_REQUESTS = sql.Table(
    "sealtrail_approvals",
    _TABLES,
    Column("approval_id", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("rule", Text, nullable=False),
    Column("agent_id", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("tool_name", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("call_hash", Text, nullable=False),
    Column("requested_ms", BigInteger, nullable=False),
    Column("expires_ms", BigInteger, nullable=False),
    Column("cause", Text, nullable=False),
    Column("earlier_id", Text),
    Column("frozen", Text),
    Column("nonce", LargeBinary),
    Column("marks", Text),
    Column("decision", Text),
    Column("reason", Text),
    Column("intent_id", Text),
    Column("outcome", Text),
    Column("receipt_id", Text),
    sql.UniqueConstraint("scope", "number"),
    sql.Index("sealtrail_approvals_by_time", "requested_ms", "approval_id"),
)
_COLUMNS = _REQUESTS.c


class Request(NamedTuple):
    """Only `frozen` holds raw values. It, `nonce` and `marks` are None once erased."""

    approval_id: str
    scope: str  # one agent's calls of one tool in one session
    number: int  # counts within the scope
    state: str
    rule: str
    agent_id: str
    session_id: str
    tool_name: str
    fingerprint: str
    call_hash: str
    requested_ms: int
    expires_ms: int
    cause: str  # "new", or what stopped the call under `earlier_id`
    earlier_id: str | None
    frozen: str | None
    nonce: bytes | None
    marks: str | None  # the pseudonyms in the redacted call
    decision: str | None = None  # while it is pending, the approvals that it has so far
    reason: str | None = None
    intent_id: str | None = None
    outcome: str | None = None
    receipt_id: str | None = None

    @property
    def current_state(self) -> str:
        return "expired" if self.state in OPEN and self.expires_ms <= now_ms() else self.state


class Sibling(Struct):
    """Another request in the same scope."""

    approval_id: str
    state: str
    outcome: str | None
    receipt_id: str | None


class ApprovalStore:
    """Use it only in the process that made it, never in a forked child."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(
            database_location(settings),
            "approvals database",
            _TABLES,
            SCHEMA_VERSION,
            timeout_seconds=settings.approvals.timeout_seconds,
        )

    def get(self, approval_id: str) -> Request | None:
        return self._newest(_COLUMNS.approval_id == approval_id)

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        query = sql.select(_COLUMNS.approval_id).where(
            _COLUMNS.approval_id.startswith(prefix, autoescape=True)
        )
        with self._database.transaction() as connection:
            return list(connection.scalars(query.limit(limit)))

    def newest(self, scope: str, **equal: str) -> Request | None:
        return self._newest(_COLUMNS.scope == scope, *(_COLUMNS[name] == equal[name] for name in equal))

    def siblings(self, request: Request) -> list[Sibling]:
        """The scope's other requests that ran or are approved: the one before this first, then the newest."""
        query = sql.select(*(_COLUMNS[name] for name in Sibling.__struct_fields__)).where(
            _COLUMNS.scope == request.scope,
            _COLUMNS.approval_id != request.approval_id,
            sql.or_(
                _is_approved(),
                _COLUMNS.state == "consuming",
                (_COLUMNS.state == "consumed") & _COLUMNS.outcome.is_distinct_from("not_run"),
            ),
        )
        order = (_COLUMNS.approval_id != (request.earlier_id or ""), _COLUMNS.number.desc())
        with self._database.transaction() as connection:
            return [Sibling(*row) for row in connection.execute(query.order_by(*order).limit(MAX_SIBLINGS))]

    def approved_in(self, scope: str) -> list[Request]:
        return self._read(_REQUESTS.select().where(_COLUMNS.scope == scope, _is_approved()))

    def count_pending(self, scope: str) -> int:
        pending = (_COLUMNS.scope == scope, _COLUMNS.state == "pending", _COLUMNS.expires_ms > now_ms())
        with self._database.transaction() as connection:
            return connection.scalar(sql.select(sql.func.count()).where(*pending)) or 0

    def add(self, request: Request) -> bool:
        """False if another process took this number in the scope first."""
        insert = self._database.insert_if_absent(_REQUESTS).returning(_COLUMNS.approval_id)
        with self._database.transaction() as connection:
            return connection.scalar(insert, request._asdict()) is not None

    def move(self, approval_id: str, old: str, new: str, **changes: Any) -> bool:
        """False if it was not in the old state. Of processes that race, one gets True."""
        update = _REQUESTS.update().where(_COLUMNS.approval_id == approval_id, _COLUMNS.state == old)
        with self._database.transaction() as connection:
            return connection.execute(update.values(state=new, **changes)).rowcount == 1

    def add_decision(self, pending: Request, state: str, **changes: Any) -> bool:
        """False if the request has moved, or has got another decision, since it was read."""
        update = _REQUESTS.update().where(
            _COLUMNS.approval_id == pending.approval_id,
            _COLUMNS.state == "pending",
            _COLUMNS.decision.is_not_distinct_from(pending.decision),
        )
        with self._database.transaction() as connection:
            return connection.execute(update.values(state=state, **changes)).rowcount == 1

    def each(self, states: Collection[str] = ()) -> Iterator[Request]:
        """Oldest first, a page at a time, so that no lock is held while the caller works."""
        order = (_COLUMNS.requested_ms, _COLUMNS.approval_id)
        query = page = _REQUESTS.select().where(*([_COLUMNS.state.in_(states)] if states else []))
        while requests := self._read(page.order_by(*order).limit(_PAGE_ROWS)):
            yield from requests
            page = query.where(sql.tuple_(*order) > (requests[-1].requested_ms, requests[-1].approval_id))

    def latest(self, states: Collection[str], limit: int, before: Request | None = None) -> list[Request]:
        """Those whose current state is one of `states`, newest first."""
        order = (_COLUMNS.requested_ms, _COLUMNS.approval_id)
        query = _REQUESTS.select().where(_is_in(states)).order_by(*(one.desc() for one in order))
        if before:
            query = query.where(sql.tuple_(*order) < (before.requested_ms, before.approval_id))
        return self._read(query.limit(limit))

    def count(self, states: Collection[str]) -> int:
        with self._database.transaction() as connection:
            return connection.scalar(sql.select(sql.func.count()).where(_is_in(states))) or 0

    def erase(self, approval_ids: Collection[str]) -> bool:
        """False if the database could not also clear the values from its files."""
        state = sql.case(dict.fromkeys(OPEN, "void"), value=_COLUMNS.state, else_=_COLUMNS.state)
        update = _REQUESTS.update().values(state=state, frozen=None, nonce=None, marks=None, reason=None)
        with self._database.transaction() as connection:
            for approval_id in approval_ids:
                connection.execute(update.where(_COLUMNS.approval_id == approval_id))
        return self._database.scrub(_REQUESTS)

    def close(self) -> None:
        self._database.close()

    def _newest(self, *conditions: sql.ColumnElement[bool]) -> Request | None:
        query = _REQUESTS.select().where(*conditions).order_by(_COLUMNS.number.desc()).limit(1)
        return next(iter(self._read(query)), None)

    def _read(self, query: sql.Executable) -> list[Request]:
        with self._database.transaction() as connection:
            return [Request(*row) for row in connection.execute(query)]


_shared: weakref.WeakValueDictionary[tuple[int, str, float], ApprovalStore] = weakref.WeakValueDictionary()


def shared_store(settings: Settings) -> ApprovalStore:
    """The guards of one process share their connections to a server, until the last lets go of them."""
    location = database_location(settings)
    if "://" not in location:  # a file is open only during a statement
        return ApprovalStore(settings)
    name = (os.getpid(), location, settings.approvals.timeout_seconds)
    if (requests := _shared.get(name)) is None:
        requests = _shared.setdefault(name, opened := ApprovalStore(settings))
        weakref.finalize(opened, _close_unless_inherited, opened._database, os.getpid())
    return requests


def _close_unless_inherited(database: Database, process_id: int) -> None:
    if process_id == os.getpid():
        database.close()


def _is_in(states: Collection[str]) -> sql.ColumnElement[bool]:
    """By `Request.current_state`."""
    has_lapsed = _COLUMNS.state.in_(OPEN) & (_COLUMNS.expires_ms <= now_ms())
    return (_COLUMNS.state.in_(states) & ~has_lapsed) | (has_lapsed if "expired" in states else sql.false())


def _is_approved() -> sql.ColumnElement[bool]:
    return (_COLUMNS.state == "approved") & (_COLUMNS.expires_ms > now_ms())
