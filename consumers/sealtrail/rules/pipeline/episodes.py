"""How the pipeline rule groups its violations into episodes, and the form in which it stores them."""

from typing import NamedTuple

import msgspec

from sealtrail.ocsf import Severity, bounded
from sealtrail.ocsf.alert import pipeline_title
from sealtrail.policy.model import Policy
from sealtrail.rules.episodes import Episode, Episodes, Heading, Key, Match, Pointer, Scope
from sealtrail.rules.processor import Output, Saved
from sealtrail.settings.topics import PIPELINE

# These hold for each kind and partition, so that a flood of one kind cannot crowd out another.
MAX_OPEN = 10
MAX_OPEN_PER_AGENT = 3

SEVERITIES = {
    "undecodable_record": Severity.HIGH,
    "malformed_content": Severity.HIGH,
    "locked_content": Severity.MEDIUM,
    "stream_hole": Severity.HIGH,
    "declared_drops": Severity.HIGH,
    "bad_signature": Severity.HIGH,
    "missing_signature": Severity.HIGH,
    "backdated_event": Severity.MEDIUM,
    "future_dated_event": Severity.MEDIUM,
    "error_event": Severity.MEDIUM,
    "silent_agent": Severity.HIGH,
    "stop_ignored": Severity.HIGH,
}
_HEADINGS = {kind: Heading(pipeline_title(kind), severity) for kind, severity in SEVERITIES.items()}
_SAME_FIELDS = ("uid", "policy_sha256", "first_ms", "last_ms", "agents", "count", "reported_count", "holds")


class PipelineViolation(NamedTuple):
    kind: str
    agent_id: str | None
    message: str
    evidence: Pointer
    discriminator: str = ""  # tells apart one agent's episodes of one kind
    amount: int = 1


class _Stored(msgspec.Struct):
    uid: str
    key: tuple[str, Scope, str, str]  # the kind, and then the Key
    policy_sha256: str
    role: str | None
    message: str
    first_ms: int
    last_ms: int
    evidence: list[Pointer]  # the first, and the latest if there is another
    agents: list[str] = []
    count: int = 0
    reported_count: int = 0
    holds: int = 0


class PipelineEpisodes(Episodes):
    def __init__(self, policy: Policy, partition: int, output: Output, saved: Saved) -> None:
        self._partition = partition
        self.shared_notes = {
            "unknown_agents": " Those of other unknown agents are counted here.",
            "agent_overflow": " This agent has several such alerts open, so further ones are counted here.",
            "overflow": " Many such alerts are open, so further ones of any agent are counted here.",
        }
        super().__init__(PIPELINE, _HEADINGS, policy, output, saved)

    def report(self, violation: PipelineViolation, time_ms: int, *, hold: bool = False) -> str:
        """Return the episode's id. With `hold`, the episode stays open until that id is released."""
        kind, agent_id, message, evidence, discriminator, amount = violation
        agent = None if agent_id is None else bounded(agent_id)
        role = None if agent_id is None else self.policy.role_of(agent_id)
        match = Match(agent, role.name if role else None, kind, (), message, evidence)
        if agent is None:
            key = Key("partition")
        elif role is None and agent_id not in self.policy.max_silence_seconds:
            key = Key("unknown_agents")
        else:
            key = _within_limits(Key("agent", agent, discriminator), self._pool(match))
        id_parts = (kind, *key, self.policy.sha256, self._partition, time_ms, *evidence.values())
        return self._count(key, match, time_ms, id_parts, amount, hold=hold).uid

    def _pool(self, match: Match) -> dict[Key, Episode]:
        return self._pools[match.kind]

    def _episodes(self) -> list[Episode]:
        return sorted(super()._episodes(), key=lambda episode: (episode.last_ms, episode.uid))

    def _closing_order(self, episode: Episode) -> tuple[int, ...]:
        return (episode.closes_ms,)

    def _quiet_from(self, episode: Episode, time_ms: int) -> int:
        """A gap or a silence is dated when it fell due, which may be before the episode's last match."""
        return episode.last_ms

    def _evidence(self, episode: Episode) -> list[Pointer]:
        """Two silent agents can have equal pointers, and both are shown."""
        first, last = episode.first.evidence, episode.last_evidence
        return [first] if last is first else [first, last]

    def _to_stored(self, episode: Episode) -> _Stored:
        return _Stored(
            key=(episode.first.kind, *episode.key),
            role=episode.first.role,
            message=self._message(episode),
            evidence=self._evidence(episode),
            **{name: getattr(episode, name) for name in _SAME_FIELDS},
        )

    def _from_stored(self, value: bytes) -> Episode:
        stored = msgspec.msgpack.decode(value, type=_Stored)
        kind, key = stored.key[0], Key(*stored.key[1:])
        message = stored.message.removesuffix(self.shared_notes.get(key.scope, ""))
        return Episode(
            key=key,
            first=Match(None, stored.role, kind, (), message, stored.evidence[0]),
            last_evidence=stored.evidence[-1],
            closes_ms=stored.last_ms + self._quiet_ms,
            **{name: getattr(stored, name) for name in _SAME_FIELDS},
        )


def _within_limits(key: Key, pool: dict[Key, Episode]) -> Key:
    if key not in pool and sum(other.subject == key.subject for other in pool) >= MAX_OPEN_PER_AGENT:
        key = Key("agent_overflow", key.subject)
    return key if key in pool or len(pool) < MAX_OPEN else Key("overflow")
