"""Folds repeated matches into episodes: one alert at the start, and the final count at the end."""

from collections import Counter, OrderedDict
from typing import Literal, NamedTuple

import msgspec

from sealtrail.detectors.findings import Activity, Severity, detection_finding, stable_uid
from sealtrail.detectors.rules.stage import Output, Saved
from sealtrail.policy import Policy

MAX_NAMED_AGENTS = 20
_ENTRY = "episode/"

Scope = Literal["agent", "role", "unknown_agents", "agent_overflow", "overflow"]
Pointer = dict[str, str | int]

_TITLES = {
    "allowlist": "Tool outside the allowlist",
    "credentials": "Credential outside the approved list",
    "rejections": "Too many rejected calls",
}
_NAMED = {"allowlist": "tool", "credentials": "credential"}
_SHARED = {
    "unknown_agents": " Further matches by unknown agents are counted here.",
    "agent_overflow": " This agent has many open alerts, so its further matches are counted here.",
    "overflow": " Many alerts are open, so further matches by any agent are counted here.",
}


class Key(NamedTuple):
    scope: Scope
    subject: str = ""
    name: str = ""


class Match(msgspec.Struct):
    agent: str | None  # None: the role as a whole
    role: str | None  # None: the policy does not know the agent
    name: str  # the tool or handle; empty for a rate
    message: str
    evidence: Pointer


class Episode(msgspec.Struct):
    uid: str
    key: Key
    policy_sha256: str
    first: Match
    first_ms: int
    last_ms: int
    last_evidence: Pointer
    agents: list[str]
    count: int
    reported_count: int = 0


class Episodes:
    """The open episodes of one stage. Time must never go back."""

    def __init__(self, rule: str, policy: Policy, output: Output, saved: Saved) -> None:
        self._rule = rule
        self._policy = policy
        self._output = output
        restored = [
            msgspec.msgpack.decode(value, type=Episode)
            for entry, value in saved.items()
            if entry.startswith(_ENTRY)
        ]
        restored.sort(key=lambda episode: episode.last_ms)
        self._open = OrderedDict((episode.key, episode) for episode in restored)  # the quietest first
        self._open_by_agent = Counter(key.subject for key in self._open if key.scope == "agent")

    def add(
        self, match: Match, time_ms: int, place: tuple[int, ...], *, count: int, earlier: int = 0
    ) -> None:
        """`place` enters the id of a new episode, which also counts the `earlier` matches."""
        key = self._key(match)
        if episode := self._open.get(key):
            self._open.move_to_end(key)
            episode.count += count
            episode.last_ms, episode.last_evidence = time_ms, match.evidence
            if match.agent and len(episode.agents) < MAX_NAMED_AGENTS and match.agent not in episode.agents:
                episode.agents.append(match.agent)
        else:
            policy = self._policy.sha256
            uid = stable_uid(self._rule, *key, policy, *place)
            agents = [] if match.agent is None else [match.agent]
            episode = Episode(
                uid, key, policy, match, time_ms, time_ms, match.evidence, agents, earlier + count
            )
            self._open[key] = episode
            if key.scope == "agent":
                self._open_by_agent[key.subject] += 1
            self._publish(episode, Activity.CREATE, time_ms)
        self._output.state[_ENTRY + episode.uid] = episode

    def close_quiet(self, time_ms: int) -> None:
        quiet_ms = self._policy.episodes.quiet_seconds * 1000
        while self._open:
            episode = next(iter(self._open.values()))
            if episode.last_ms + quiet_ms > time_ms:
                return
            key = episode.key
            del self._open[key]
            if key.scope == "agent":
                self._open_by_agent[key.subject] -= 1
                if not self._open_by_agent[key.subject]:
                    del self._open_by_agent[key.subject]
            self._publish(episode, Activity.CLOSE, episode.last_ms + quiet_ms)
            self._output.state[_ENTRY + episode.uid] = None

    def report_counts(self) -> None:
        for episode in self._open.values():
            if episode.count != episode.reported_count:
                self._publish(episode, Activity.UPDATE, episode.last_ms)
                self._output.state[_ENTRY + episode.uid] = episode

    def _key(self, match: Match) -> Key:
        if match.role is None:
            return Key("unknown_agents")
        if match.agent is None:
            return Key("role", match.role)  # as many as the policy has roles, so never capped
        limits = self._policy.episodes
        key = Key("agent", match.agent, match.name)
        if key not in self._open and self._open_by_agent[match.agent] >= limits.max_per_agent:
            key = Key("agent_overflow", match.agent)
        return key if key in self._open or len(self._open) < limits.max_open else Key("overflow")

    def _publish(self, episode: Episode, activity: Activity, time_ms: int) -> None:
        episode.reported_count = episode.count
        first, scope = episode.first, episode.key.scope
        resources = [("agent", agent) for agent in episode.agents]
        if first.role is not None:
            resources.append(("role", first.role))
        if first.name:
            resources.append((_NAMED[self._rule], first.name))
        later = [] if episode.last_evidence == first.evidence else [episode.last_evidence]
        finding = detection_finding(
            rule=self._rule,
            uid=episode.uid,
            activity=activity,
            severity=Severity.MEDIUM if self._rule == "rejections" else Severity.HIGH,
            title=_TITLES[self._rule],
            message=first.message + _SHARED.get(scope, ""),
            time_ms=time_ms,
            seen_ms=(episode.first_ms, episode.last_ms),
            details={"scope": scope, "policy_sha256": episode.policy_sha256},
            count=episode.count,
            resources=resources,
            evidence=[first.evidence, *later],
        )
        self._output.findings.append(finding)
