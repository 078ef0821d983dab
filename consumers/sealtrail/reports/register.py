"""The GDPR Art. 30 register: what the controller declares, beside what the calls show."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sealtrail.policy.model import Patterns, Purpose, Register
from sealtrail.query import QuerySession
from sealtrail.reports.activity import calls_of, cut_text

MAX_UNDECLARED_PURPOSES = 50
MAX_VALUES = 40  # of each kind under one purpose, and as many again that are undeclared

# The lists are taken apart before any join, so that no row holds a whole list or is copied for each item.
_ITEMS = f"""
    SELECT record_hash, 'data' AS kind, {cut_text("item")} AS value
    FROM (SELECT record_hash, unnest(personal_data_fields) AS item FROM cache.nearby_events)
    UNION ALL
    SELECT record_hash, 'recipients', {cut_text("item")}
    FROM (SELECT record_hash, unnest(recipients || destination_hosts) AS item FROM cache.nearby_events)
"""


@dataclass
class Values:
    declared: dict[str, int] = field(default_factory=dict)  # with the number of calls
    undeclared: dict[str, int] = field(default_factory=dict)
    more: bool = False

    def add(self, value: str, calls: int, *, declared: bool) -> None:
        found = self.declared if declared else self.undeclared
        if value in found or len(found) < MAX_VALUES:
            found[value] = found.get(value, 0) + calls
        else:
            self.more = True


class PurposeEntry:
    def __init__(self, name: str, declared: Purpose | None) -> None:
        self.name, self.is_declared, self.declared = name, declared is not None, declared or Purpose()
        self.calls = 0
        self.seen = {kind: Values() for kind in ("agents", "legal_basis", "data", "recipients")}
        self.agents = Patterns(self.declared.agents)
        self._data = Patterns(map(str.casefold, self.declared.data))
        self._recipients = Patterns(map(str.casefold, self.declared.recipients or ()))

    def add(self, kind: str, value: str, calls: int) -> None:
        self.calls += calls * (kind == "agents")
        self.seen[kind].add(value, calls, declared=self._declares(kind, value))

    def _declares(self, kind: str, value: str) -> bool:
        folded = value.casefold()
        match kind:
            case "agents":
                return not self.declared.agents or value in self.agents
            case "legal_basis":
                return _plain(value) == _plain(self.declared.legal_basis)
            case "data":
                return folded in self._data or folded.rpartition(".")[2] in self._data
        return folded in self._recipients


class Article30Register(NamedTuple):
    declared: Register
    # The entry with no name holds calls that touch personal data and serve no purpose.
    entries: list[PurposeEntry]
    unlisted_calls: int


def build_register(database: QuerySession, register: Register) -> Article30Register:
    declared = {_plain(name): PurposeEntry(name, purpose) for name, purpose in register.purposes.items()}
    undeclared, unlisted = {"": PurposeEntry("", None)}, 0
    for purpose, agent_id, kind, value, calls in _seen(database):
        name = _plain(purpose or "")
        entry = (
            declared.get(name) if name else next((e for e in declared.values() if agent_id in e.agents), None)
        )
        if entry is None and (name in undeclared or len(undeclared) <= MAX_UNDECLARED_PURPOSES):
            entry = undeclared.get(name) or undeclared.setdefault(name, PurposeEntry(purpose, None))
        if entry:
            entry.add(kind, value, calls)
        elif kind == "agents":
            unlisted += calls
    return Article30Register(
        register, [*declared.values(), *(e for e in undeclared.values() if e.calls)], unlisted
    )


def _seen(database: QuerySession) -> Iterator[list[Any]]:
    """Rows of purpose, agent, kind of value, value, and the number of calls that had it.

    A "use" is one combination of purpose, agent and legal basis. Joins carry its number, not those texts.
    """
    calls = database.keep(
        f"""SELECT purpose, agent_id, legal_basis, record_hash, outcome_record_hash FROM {calls_of(database)}
        WHERE purpose <> '' OR len(personal_data_fields) > 0 OR legal_basis <> ''"""
    )
    uses = database.keep(
        f"""SELECT purpose, agent_id, legal_basis, count(*) AS calls, min(rowid) AS use
        FROM {calls} GROUP BY ALL"""
    )
    events = database.keep(
        f"""SELECT use, {calls}.rowid AS call, unnest([record_hash, outcome_record_hash]) AS record_hash
        FROM {calls} JOIN {uses} USING (purpose, agent_id, legal_basis)"""
    )
    seen = f"""SELECT purpose, agent_id, kind, value, calls FROM (
            SELECT use, 'agents' AS kind, {cut_text("agent_id")} AS value, calls FROM {uses}
            UNION ALL
            SELECT use, 'legal_basis', legal_basis, calls FROM {uses} WHERE legal_basis <> ''
            UNION ALL
            SELECT use, kind, value, count(DISTINCT call)
            FROM ({_ITEMS}) JOIN {events} USING (record_hash) WHERE value <> '' GROUP BY ALL
        ) JOIN (SELECT use, purpose, agent_id FROM {uses}) USING (use)
        ORDER BY calls DESC, value, purpose"""
    return database.select(seen).rows


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
