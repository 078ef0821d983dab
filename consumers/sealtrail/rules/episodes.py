"""Folds repeated matches into episodes, so that a flood of them raises few alerts.

The first match opens an episode, and raises an alert. Later matches with the same key only add to its count.
Once the episode has been quiet for the policy's `quiet_seconds`, an alert with the final count closes it.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from sealtrail.ocsf import Activity, Alert, Severity
from sealtrail.ocsf.alert import Analytic, EvidenceItem, FindingInfo, Resource, stable_uid
from sealtrail.policy.model import Policy
from sealtrail.rules.processor import Output, Saved

MAX_NAMED_AGENTS = 20
MAX_COUNT = 2**53  # the most that every JSON reader keeps exact; an agent can declare any number of drops
_ENTRY = "episode/"

Scope = Literal["agent", "role", "partition", "unknown_agents", "agent_overflow", "overflow"]
Pointer = dict[str, str | int]  # says where the evidence is


class Heading(NamedTuple):
    title: str
    severity: Severity


class Key(NamedTuple):
    scope: Scope
    subject: str = ""  # the agent or role
    discriminator: str = ""  # tells one subject's episodes apart


class Match(msgspec.Struct, omit_defaults=True):
    agent: str | None  # None: the role or the partition as a whole
    role: str | None  # None: the policy gives the agent no role
    kind: str
    resources: tuple[tuple[str, str], ...]  # the types and names of its tool, handle or host
    message: str
    evidence: Pointer
    denied: bool = False  # the agent did not get the credential


class Episode(msgspec.Struct, omit_defaults=True):
    """Stored as it is, so its fields' names are part of the state's format."""

    uid: str
    key: Key
    policy_sha256: str
    first: Match
    first_ms: int
    last_ms: int
    last_evidence: Pointer
    agents: list[str]
    count: int
    closes_ms: int  # set at each match, so a later policy cannot move it
    reported_count: int = 0
    holds: int = 0  # how many lasting problems keep it open, however quiet it is


class Episodes:
    """The open episodes of one processor. `headings` gives the title and severity for each kind of match."""

    # Added to the message of an episode that several agents or causes share.
    shared_notes: Mapping[str, str] = {
        "unknown_agents": " Further matches by unknown agents are counted here.",
        "agent_overflow": " This agent has many open alerts, so its further matches are counted here.",
        "overflow": " Many alerts are open, so further matches by any agent are counted here.",
    }

    def __init__(
        self, rule: str, headings: Mapping[str, Heading], policy: Policy, output: Output, saved: Saved
    ) -> None:
        self.policy = policy
        self._rule = rule
        self._headings = headings
        self._output = output
        self._pools: dict[str, dict[Key, Episode]] = defaultdict(dict)
        self._open_by_agent = Counter[str]()
        self._none_closes_before_ms: float = 0
        for entry, value in saved.items():
            if entry.startswith(_ENTRY):
                self._insert(self._from_stored(value))

    def add(
        self, match: Match, time_ms: int, place: tuple[int, ...], *, count: int, earlier: int = 0
    ) -> None:
        """`place` enters the id of a new episode, which also counts the `earlier` matches."""
        key = self._key(match)
        self._count(key, match, time_ms, (*key, self.policy.sha256, *place), count, earlier)

    def release(self, uid: str, time_ms: int) -> None:
        """End one of the holds on an episode. Its quiet time starts at `time_ms`."""
        for episode in self._episodes():
            if episode.uid == uid:
                episode.holds -= 1
                self._extend(episode, time_ms)
                self._save(episode)

    def close_quiet(self, time_ms: int) -> None:
        if time_ms < self._none_closes_before_ms:
            return
        closable = [episode for episode in self._episodes() if not episode.holds]
        for episode in sorted((one for one in closable if one.closes_ms <= time_ms), key=self._closing_order):
            self._publish(episode, Activity.CLOSE, episode.closes_ms)
            self._remove(episode)
        later = (episode.closes_ms for episode in closable if episode.closes_ms > time_ms)
        self._none_closes_before_ms = min(later, default=math.inf)

    def set_back_to(self, time_ms: int) -> None:
        """The broker's clock was set back. Keep the episodes from waiting until it has caught up."""
        self._none_closes_before_ms = 0
        for episode in self._episodes():
            episode.closes_ms = min(episode.closes_ms, time_ms + self._quiet_ms)
            self._save(episode)

    def report_counts(self) -> None:
        for episode in self._episodes():
            if episode.count != episode.reported_count:
                self._publish(episode, Activity.UPDATE, episode.last_ms)
                self._save(episode)

    @property
    def _quiet_ms(self) -> int:
        return self.policy.episodes.quiet_seconds * 1000

    def _count(
        self,
        key: Key,
        match: Match,
        time_ms: int,
        id_parts: tuple[str | int, ...],
        count: int,
        earlier: int = 0,
        *,
        hold: bool = False,
    ) -> Episode:
        activity = None
        if (episode := self._pool(match).get(key)) is None:
            uid, policy, activity = stable_uid(self._rule, *id_parts), self.policy.sha256, Activity.CREATE
            episode = Episode(uid, key, policy, match, time_ms, time_ms, match.evidence, [], earlier, time_ms)
            self._insert(episode)
        elif episode.first.denied and not match.denied:  # or the use would hide behind "was denied"
            message, activity = f"{episode.first.message} Later: {match.message}", Activity.UPDATE
            episode.first = msgspec.structs.replace(episode.first, message=message, denied=False)
        episode.count = min(episode.count + count, MAX_COUNT)
        episode.holds += hold
        episode.last_evidence = match.evidence
        agents = episode.agents
        if match.agent is not None and len(agents) < MAX_NAMED_AGENTS and match.agent not in agents:
            agents.append(match.agent)
        self._extend(episode, time_ms)
        if activity:
            self._publish(episode, activity, time_ms)
        self._save(episode)
        return episode

    def _extend(self, episode: Episode, time_ms: int) -> None:
        episode.last_ms = max(episode.last_ms, time_ms)
        episode.closes_ms = self._quiet_from(episode, time_ms) + self._quiet_ms
        self._none_closes_before_ms = min(self._none_closes_before_ms, episode.closes_ms)

    def _key(self, match: Match) -> Key:
        """Past the policy's limits on open episodes, matches share one."""
        if match.role is None:
            return Key("unknown_agents")
        if match.agent is None:
            return Key("role", match.role)  # as many as the policy has roles, so never capped
        limits, pool = self.policy.episodes, self._pool(match)
        key = Key("agent", match.agent, json.dumps([match.kind, match.resources]))
        if key not in pool and self._open_by_agent[match.agent] >= limits.max_per_agent:
            key = Key("agent_overflow", match.agent)
        return key if key in pool or len(pool) < limits.max_open else Key("overflow")

    def _insert(self, episode: Episode) -> None:
        self._pool(episode.first)[episode.key] = episode
        if episode.key.scope == "agent":
            self._open_by_agent[episode.key.subject] += 1

    def _remove(self, episode: Episode) -> None:
        del self._pool(episode.first)[episode.key]
        if episode.key.scope == "agent":
            self._open_by_agent[agent := episode.key.subject] -= 1
            if not self._open_by_agent[agent]:
                del self._open_by_agent[agent]
        self._output.state[_ENTRY + episode.uid] = None

    def _save(self, episode: Episode) -> None:
        self._output.state[_ENTRY + episode.uid] = self._to_stored(episode)

    def _message(self, episode: Episode) -> str:
        return episode.first.message + self.shared_notes.get(episode.key.scope, "")

    def _publish(self, episode: Episode, activity: Activity, time_ms: int) -> None:
        episode.reported_count = episode.count
        first = episode.first
        resources = [("agent", agent) for agent in episode.agents]
        if first.role is not None:
            resources.append(("role", first.role))
        title, severity = self._headings[first.kind]
        info = FindingInfo(
            uid=episode.uid,
            title=title,
            analytic=Analytic(self._rule),
            first_seen_time=episode.first_ms,
            last_seen_time=episode.last_ms,
        )
        alert = Alert(info, activity, time_ms, severity, self._message(episode), episode.count)
        alert.resources = [Resource(*resource) for resource in (*resources, *first.resources)]
        alert.evidences = list(map(EvidenceItem, self._evidence(episode)))
        alert.unmapped = {
            "kind": first.kind,
            "scope": episode.key.scope,
            "policy_sha256": episode.policy_sha256,
        }
        self._output.alerts.append(alert)

    # The pipeline rule overrides the rest, since it groups and stores its episodes in its own way.

    def _pool(self, match: Match) -> dict[Key, Episode]:
        """The open episodes that share a limit with this match's."""
        return self._pools[""]

    def _episodes(self) -> list[Episode]:
        return [episode for pool in self._pools.values() for episode in pool.values()]

    def _closing_order(self, episode: Episode) -> tuple[int, ...]:
        return episode.closes_ms, episode.first_ms

    def _quiet_from(self, episode: Episode, time_ms: int) -> int:
        return time_ms

    def _evidence(self, episode: Episode) -> list[Pointer]:
        first, last = episode.first.evidence, episode.last_evidence
        return [first] if last == first else [first, last]

    def _to_stored(self, episode: Episode) -> object:
        return episode

    def _from_stored(self, value: bytes) -> Episode:
        return msgspec.msgpack.decode(value, type=Episode)
