"""The GDPR Art. 30 register: what the controller declares, beside what the calls show."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sealtrail.auditor.tables.database import Tables
from sealtrail.policy.model import Patterns
from sealtrail.policy.register import Purpose, Register

MAX_UNDECLARED_PURPOSES = 50
MAX_VALUES = 40  # of each kind under one purpose, and as many again that are undeclared
MAX_VALUE_CHARS = 200

_SEEN = f"""
    SELECT purpose, agent_id, seen.kind, left(seen.value, {MAX_VALUE_CHARS}) AS value, sum(calls) AS calls
    FROM (
        SELECT purpose, agent_id, calls, unnest(list_concat(
            [{{kind: 'agents', value: agent_id}}, {{kind: 'legal_basis', value: legal_basis}}],
            [{{kind: 'data', value: x}} FOR x IN personal_data_fields],
            [{{kind: 'recipients', value: x}}
                FOR x IN list_distinct(list_concat(recipients, destination_hosts))]
        )) AS seen
        FROM (
            SELECT purpose, agent_id, legal_basis, personal_data_fields, recipients, destination_hosts,
                count(*) AS calls
            FROM calls WHERE purpose <> '' OR len(personal_data_fields) > 0 OR legal_basis <> '' GROUP BY ALL
        )
    )
    WHERE seen.value <> '' OR seen.kind = 'agents' GROUP BY ALL ORDER BY calls DESC, value, purpose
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


class Entry:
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


class Processing(NamedTuple):
    declared: Register
    entries: list[Entry]  # the one with no name holds calls that touch personal data and serve no purpose
    unlisted_calls: int


def processing(tables: Tables, register: Register) -> Processing:
    declared = {_plain(name): Entry(name, purpose) for name, purpose in register.purposes.items()}
    undeclared, unlisted = {"": Entry("", None)}, 0
    for purpose, agent_id, kind, value, calls in tables.select(_SEEN).rows:
        name = _plain(purpose or "")
        entry = (
            declared.get(name) if name else next((e for e in declared.values() if agent_id in e.agents), None)
        )
        if entry is None and (name in undeclared or len(undeclared) <= MAX_UNDECLARED_PURPOSES):
            entry = undeclared.get(name) or undeclared.setdefault(name, Entry(purpose, None))
        if entry:
            entry.add(kind, value, calls)
        elif kind == "agents":
            unlisted += calls
    return Processing(register, [*declared.values(), *(e for e in undeclared.values() if e.calls)], unlisted)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
