"""Folds the watcher's signs of trouble into episodes, of which only a few can be open."""

import math
from typing import Literal, NamedTuple

import msgspec

from sealtrail.ocsf.alert import Activity, Severity, bounded, detection_finding, stable_uid
from sealtrail.policy.model import Policy
from sealtrail.rules.processor import Output, Saved, entries_under
from sealtrail.settings.topics import PIPELINE

# For each kind and partition. Past them a kind's signs share an episode, and never crowd out another kind.
MAX_OPEN = 10
MAX_OPEN_PER_AGENT = 3
MAX_NAMED_AGENTS = 20
_ENTRY = "episode/"

SEVERITIES = {
    "undecodable_record": Severity.HIGH,
    "stream_hole": Severity.HIGH,
    "declared_drops": Severity.HIGH,
    "bad_signature": Severity.HIGH,
    "missing_signature": Severity.HIGH,
    "backdated_event": Severity.MEDIUM,
    "future_dated_event": Severity.MEDIUM,
    "error_event": Severity.MEDIUM,
    "silent_agent": Severity.HIGH,
}
_SHARED = {
    "unknown_agents": " Those of other unknown agents are counted here.",
    "agent_overflow": " This agent has several such alerts open, so further ones are counted here.",
    "overflow": " Many such alerts are open, so further ones of any agent are counted here.",
}

Evidence = dict[str, str | int]


class Sign(NamedTuple):
    kind: str
    agent_id: str | None
    message: str
    evidence: Evidence
    name: str = ""  # tells apart one agent's episodes of one kind
    amount: int = 1


class _Key(NamedTuple):
    kind: str
    scope: Literal["partition", "agent", "unknown_agents", "agent_overflow", "overflow"]
    agent: str = ""
    name: str = ""


class _Episode(msgspec.Struct):
    uid: str
    key: _Key
    policy_sha256: str
    role: str | None
    message: str
    first_ms: int
    last_ms: int
    evidence: list[Evidence]  # the first, and the latest if there is another
    agents: list[str] = []
    count: int = 0
    reported_count: int = 0
    holds: int = 0  # troubles that last, and keep it open


class Incidents:
    """The open episodes of one partition."""

    def __init__(self, policy: Policy, partition: int, output: Output, saved: Saved) -> None:
        self._policy = policy
        self._partition = partition
        self._output = output
        self._quiet_ms = policy.episodes.quiet_seconds * 1000
        self._open: dict[str, dict[_Key, _Episode]] = {kind: {} for kind in SEVERITIES}
        self._next_close_ms: float = 0  # nothing closes before it
        for episode in entries_under(saved, _ENTRY, _Episode):
            self._open[episode.key.kind][episode.key] = episode

    def add(self, sign: Sign, time_ms: int, *, hold: bool = False) -> str:
        """Return the episode's id. With `hold` it stays open until that id is released."""
        agent = None if sign.agent_id is None else bounded(sign.agent_id)
        role = None if sign.agent_id is None else self._policy.role_of(sign.agent_id)
        known = role is not None or sign.agent_id in self._policy.max_silence_seconds
        key = self._key(sign, agent, known)
        episode = self._open[sign.kind].get(key)
        is_new = episode is None
        if episode is None:
            policy = self._policy.sha256
            uid = stable_uid(PIPELINE, *key, policy, self._partition, time_ms, *sign.evidence.values())
            message = sign.message + _SHARED.get(key.scope, "")
            name = role.name if role else None
            episode = _Episode(uid, key, policy, name, message, time_ms, time_ms, [sign.evidence])
            self._open[sign.kind][key] = episode
        else:
            episode.evidence[1:] = [sign.evidence]
        episode.count = min(episode.count + sign.amount, 2**53)  # an agent chooses its numbers
        episode.holds += hold
        if agent is not None and len(episode.agents) < MAX_NAMED_AGENTS and agent not in episode.agents:
            episode.agents.append(agent)
        self._touch(episode, time_ms)
        if is_new:
            self._publish(episode, Activity.CREATE, time_ms)
        return episode.uid

    def release(self, uid: str, time_ms: int) -> None:
        for episode in self._episodes():
            if episode.uid == uid:
                episode.holds -= 1
                self._touch(episode, time_ms)

    def close_quiet(self, time_ms: int) -> None:
        if time_ms < self._next_close_ms:
            return
        self._next_close_ms = math.inf
        for episode in self._episodes():
            if episode.holds:
                continue
            if (close_ms := episode.last_ms + self._quiet_ms) > time_ms:
                self._next_close_ms = min(self._next_close_ms, close_ms)
                continue
            del self._open[episode.key.kind][episode.key]
            self._publish(episode, Activity.CLOSE, close_ms)
            self._output.state[_ENTRY + episode.uid] = None

    def report_counts(self) -> None:
        for episode in self._episodes():
            if episode.count != episode.reported_count:
                self._publish(episode, Activity.UPDATE, episode.last_ms)
                self._output.state[_ENTRY + episode.uid] = episode

    def _episodes(self) -> list[_Episode]:
        episodes = (episode for of_kind in self._open.values() for episode in of_kind.values())
        return sorted(episodes, key=lambda episode: (episode.last_ms, episode.uid))

    def _touch(self, episode: _Episode, time_ms: int) -> None:
        episode.last_ms = max(episode.last_ms, time_ms)
        self._next_close_ms = min(self._next_close_ms, episode.last_ms + self._quiet_ms)
        self._output.state[_ENTRY + episode.uid] = episode

    def _key(self, sign: Sign, agent: str | None, known: bool) -> _Key:
        if agent is None:
            return _Key(sign.kind, "partition")
        if not known:
            return _Key(sign.kind, "unknown_agents")
        of_kind = self._open[sign.kind]
        key = _Key(sign.kind, "agent", agent, sign.name)
        if key not in of_kind and sum(other.agent == agent for other in of_kind) >= MAX_OPEN_PER_AGENT:
            key = _Key(sign.kind, "agent_overflow", agent)
        return key if key in of_kind or len(of_kind) < MAX_OPEN else _Key(sign.kind, "overflow")

    def _publish(self, episode: _Episode, activity: Activity, time_ms: int) -> None:
        episode.reported_count = episode.count
        kind = episode.key.kind
        resources = [("agent", agent) for agent in episode.agents]
        finding = detection_finding(
            rule=PIPELINE,
            uid=episode.uid,
            activity=activity,
            severity=SEVERITIES[kind],
            title=f"Audit pipeline: {kind.replace('_', ' ')}",
            message=episode.message,
            time_ms=time_ms,
            seen_ms=(episode.first_ms, episode.last_ms),
            details={"kind": kind, "scope": episode.key.scope, "policy_sha256": episode.policy_sha256},
            count=episode.count,
            resources=resources if episode.role is None else [*resources, ("role", episode.role)],
            evidence=episode.evidence,
        )
        self._output.findings.append(finding)
