"""Folds repeated matches into episodes: one alert at the start, and the final count at the end."""

import json
import math
from collections import Counter
from typing import Literal, NamedTuple

import msgspec

from sealtrail.ocsf.alert import Activity, Severity, detection_finding, stable_uid
from sealtrail.policy.model import Policy
from sealtrail.rules.processor import Output, Saved, entries_under

MAX_NAMED_AGENTS = 20
_ENTRY = "episode/"

Scope = Literal["agent", "role", "unknown_agents", "agent_overflow", "overflow"]
Pointer = dict[str, str | int]

_TITLES = {
    "forbidden_tool": "Tool outside the allowlist",
    "unapproved_credential": "Credential outside the approved list",
    "untied_tool": "Credential used with another tool",
    "untied_host": "Credential sent to another host",
    "raw_secret": "Raw secret in a tool's arguments",
    "rejection_rate": "Too many rejected calls",
}
_SHARED = {
    "unknown_agents": " Further matches by unknown agents are counted here.",
    "agent_overflow": " This agent has many open alerts, so its further matches are counted here.",
    "overflow": " Many alerts are open, so further matches by any agent are counted here.",
}


class Key(NamedTuple):
    scope: Scope
    subject: str = ""
    matter: str = ""


class Match(msgspec.Struct, omit_defaults=True):
    agent: str | None  # None: the role as a whole
    role: str | None  # None: the policy does not know the agent
    kind: str
    resources: tuple[tuple[str, str], ...]  # the types and names of its tool, handle or host
    message: str
    evidence: Pointer
    denied: bool = False  # the agent did not get the credential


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
    closes_ms: int  # set at each match, so a later policy cannot move it
    reported_count: int = 0


class Episodes:
    """The open episodes of one stage."""

    def __init__(self, rule: str, policy: Policy, output: Output, saved: Saved) -> None:
        self._rule = rule
        self.policy = policy
        self._output = output
        self._open = {episode.key: episode for episode in entries_under(saved, _ENTRY, Episode)}
        self._none_closes_before_ms: float = 0
        self._open_by_agent = Counter(key.subject for key in self._open if key.scope == "agent")

    def add(
        self, match: Match, time_ms: int, place: tuple[int, ...], *, count: int, earlier: int = 0
    ) -> None:
        """`place` enters the id of a new episode, which also counts the `earlier` matches."""
        key = self._key(match)
        closes_ms = time_ms + self.policy.episodes.quiet_seconds * 1000
        self._none_closes_before_ms = min(self._none_closes_before_ms, closes_ms)
        if episode := self._open.get(key):
            episode.count += count
            episode.last_ms = max(episode.last_ms, time_ms)
            episode.last_evidence, episode.closes_ms = match.evidence, closes_ms
            if match.agent and len(episode.agents) < MAX_NAMED_AGENTS and match.agent not in episode.agents:
                episode.agents.append(match.agent)
            if episode.first.denied and not match.denied:  # or the use would hide behind "was denied"
                message = f"{episode.first.message} Later: {match.message}"
                episode.first = msgspec.structs.replace(episode.first, message=message, denied=False)
                self._publish(episode, Activity.UPDATE, time_ms)
        else:
            policy = self.policy.sha256
            uid = stable_uid(self._rule, *key, policy, *place)
            agents = [] if match.agent is None else [match.agent]
            episode = Episode(
                uid, key, policy, match, time_ms, time_ms, match.evidence, agents, earlier + count, closes_ms
            )
            self._open[key] = episode
            if key.scope == "agent":
                self._open_by_agent[key.subject] += 1
            self._publish(episode, Activity.CREATE, time_ms)
        self._output.state[_ENTRY + episode.uid] = episode

    def close_quiet(self, time_ms: int) -> None:
        if time_ms < self._none_closes_before_ms:
            return
        quiet = [episode for episode in self._open.values() if episode.closes_ms <= time_ms]
        for episode in sorted(quiet, key=lambda episode: (episode.closes_ms, episode.first_ms)):
            key = episode.key
            del self._open[key]
            if key.scope == "agent":
                self._open_by_agent[key.subject] -= 1
                if not self._open_by_agent[key.subject]:
                    del self._open_by_agent[key.subject]
            self._publish(episode, Activity.CLOSE, episode.closes_ms)
            self._output.state[_ENTRY + episode.uid] = None
        self._none_closes_before_ms = min((left.closes_ms for left in self._open.values()), default=math.inf)

    def set_back_to(self, time_ms: int) -> None:
        """The broker's clock was set back: no episode waits for it to catch up."""
        self._none_closes_before_ms = 0
        for episode in self._open.values():
            episode.closes_ms = min(episode.closes_ms, time_ms + self.policy.episodes.quiet_seconds * 1000)
            self._output.state[_ENTRY + episode.uid] = episode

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
        limits = self.policy.episodes
        key = Key("agent", match.agent, json.dumps([match.kind, match.resources]))
        if key not in self._open and self._open_by_agent[match.agent] >= limits.max_per_agent:
            key = Key("agent_overflow", match.agent)
        return key if key in self._open or len(self._open) < limits.max_open else Key("overflow")

    def _publish(self, episode: Episode, activity: Activity, time_ms: int) -> None:
        episode.reported_count = episode.count
        first, scope = episode.first, episode.key.scope
        resources = [("agent", agent) for agent in episode.agents]
        if first.role is not None:
            resources.append(("role", first.role))
        resources += first.resources
        later = [] if episode.last_evidence == first.evidence else [episode.last_evidence]
        finding = detection_finding(
            rule=self._rule,
            uid=episode.uid,
            activity=activity,
            severity=Severity.MEDIUM if self._rule == "rejections" else Severity.HIGH,
            title=_TITLES[first.kind],
            message=first.message + _SHARED.get(scope, ""),
            time_ms=time_ms,
            seen_ms=(episode.first_ms, episode.last_ms),
            details={"kind": first.kind, "scope": scope, "policy_sha256": episode.policy_sha256},
            count=episode.count,
            resources=resources,
            evidence=[first.evidence, *later],
        )
        self._output.findings.append(finding)
