"""Folds a Sigma rule's repeated matches into episodes, as `rules.episodes` does for the built-in rules.

The limits on open episodes hold for each rule apart, so that a noisy rule cannot crowd out another.
"""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from sealtrail.ocsf import Activity, Alert, Severity, bounded
from sealtrail.ocsf.alert import Analytic, EvidenceItem, FindingInfo, Resource, Tag, stable_uid
from sealtrail.policy.model import EpisodeLimits
from sealtrail.rules.episodes import MAX_NAMED_AGENTS, Pointer
from sealtrail.rules.processor import Output, Saved, SessionStop, entries_under
from sealtrail.rules.sigma.model import Heading
from sealtrail.settings.topics import SIGMA

MAX_REMEMBERED_STOPS = 256  # past this, an episode may ask again to stop a session, which does no harm
# A record may become readable this long after its time, so episodes and windows wait for it.
LATE_MS = 2000
_ENTRY = "episode/"
_SHARED_NOTES = {
    "agent_overflow": " This agent has many alerts of this rule open, so further matches count here.",
    "overflow": " This rule has many open alerts, so its further matches by any agent are counted here.",
}
_NOT_STOPPED = " The event names no session, so none was stopped. `sealtrail stop --agent` stops the agent."

_Key = tuple[str, str, str, str]  # the rule's key, the scope, and two parts that tell its episodes apart


class Opening(msgspec.Struct, omit_defaults=True):
    """What an episode's first match says."""

    message: str
    evidence: list[Pointer]
    resources: list[tuple[str, str]] = []
    group: dict[str, str] = {}


class Match(NamedTuple):
    heading: Heading
    version: str
    limits: EpisodeLimits
    time_ms: int
    agent: str
    session: str
    pointer: Pointer
    group: str | None = None  # a correlation's. Any other rule has an episode for each agent and session.
    ordinal: int = 0  # tells apart the groups of one event


class _Episode(msgspec.Struct, omit_defaults=True):
    """Stored as it is, so its fields' names are part of the state's format."""

    uid: str
    key: _Key
    heading: Heading
    version: str
    opening: Opening
    first_ms: int
    last_ms: int = 0
    closes_ms: int = 0
    last_pointer: Pointer = {}
    count: int = 0
    reported_count: int = 0
    stopped: list[bytes] = []


class Episodes:
    def __init__(self, output: Output, saved: Saved) -> None:
        self._output = output
        self._open: dict[_Key, _Episode] = {}
        self._counts = Counter[tuple[str, ...]]()  # by rule, and by rule and agent
        self._closing: list[tuple[int, str, _Key]] = []  # a heap. An episode may have been extended since.
        for episode in entries_under(saved, _ENTRY, _Episode):
            self._insert(episode)

    def add(self, match: Match, opening: Callable[[], Opening]) -> None:
        self.close_quiet(match.time_ms)
        key, heading, pointer = self._key(match), match.heading, match.pointer
        closes_ms = match.time_ms + 1000 * match.limits.quiet_seconds
        if (episode := self._open.get(key)) is None:
            # The group is no part of the id, since a replay hashes groups with another key.
            place = (pointer["topic"], pointer["partition"], pointer["offset"], match.time_ms, match.ordinal)
            uid = stable_uid(SIGMA, heading.key, *place)
            episode = _Episode(uid, key, heading, match.version, opening(), match.time_ms, 0, closes_ms)
            self._insert(episode)
            if heading.stops_session and not match.session:
                episode.opening.message += _NOT_STOPPED
        episode.count += 1
        episode.last_ms, episode.last_pointer = max(episode.last_ms, match.time_ms), pointer
        episode.closes_ms = max(episode.closes_ms, closes_ms)
        resources, agent = episode.opening.resources, ("agent", bounded(match.agent))
        if agent not in resources and len(resources) < MAX_NAMED_AGENTS:
            resources.append(agent)
        if episode.count == 1:
            self._publish(episode, Activity.CREATE, match.time_ms)
        if heading.stops_session:
            self._stop(episode, match)
        self._output.state[_ENTRY + episode.uid] = episode

    def add_loss(self, match: Match, why: str) -> None:
        """Tell that the match's rule had to leave hits out, and so may miss alerts."""
        rule = match.heading
        message = f'The rule "{rule.title}" may miss alerts: {why}'
        lost = match._replace(heading=Heading(f"lost/{rule.key}", SIGMA, "high"), group="", ordinal=0)
        self.add(lost, lambda: Opening(message, [match.pointer]))

    def close_quiet(self, time_ms: int) -> None:
        while self._closing and self._closing[0][0] <= time_ms:
            due_ms, uid, key = heapq.heappop(self._closing)
            if (episode := self._open[key]).closes_ms > due_ms:
                heapq.heappush(self._closing, (episode.closes_ms, uid, key))
                continue
            self._publish(episode, Activity.CLOSE, episode.closes_ms)
            del self._open[key]
            for counter in _counters(key):
                self._counts[counter] -= 1
                if not self._counts[counter]:
                    del self._counts[counter]
            self._output.state[_ENTRY + uid] = None

    def set_back_by(self, step_ms: int) -> None:
        """The broker's clock was set back. Keep the episodes from waiting until it has caught up."""
        self._closing = [(due_ms - step_ms, uid, key) for due_ms, uid, key in self._closing]
        for episode in self._open.values():
            episode.closes_ms -= step_ms
            self._output.state[_ENTRY + episode.uid] = episode

    def report_counts(self) -> None:
        for episode in self._open.values():
            if episode.count != episode.reported_count:
                self._publish(episode, Activity.UPDATE, episode.last_ms)
                self._output.state[_ENTRY + episode.uid] = episode

    def _key(self, match: Match) -> _Key:
        rule, limits = match.heading.key, match.limits
        if match.group is not None:
            key = (rule, "group", match.group, "")
        else:
            key = (rule, "session", agent := bounded(match.agent), bounded(match.session))
            if key not in self._open and self._counts[rule, agent] >= limits.max_per_agent:
                key = (rule, "agent_overflow", agent, "")
        return (
            key if key in self._open or self._counts[rule,] < limits.max_open else (rule, "overflow", "", "")
        )

    def _insert(self, episode: _Episode) -> None:
        self._open[episode.key] = episode
        self._counts.update(_counters(episode.key))
        heapq.heappush(self._closing, (episode.closes_ms, episode.uid, episode.key))

    def _stop(self, episode: _Episode, match: Match) -> None:
        who = hashlib.sha256(msgspec.msgpack.encode((match.agent, match.session))).digest()[:12]
        if who not in episode.stopped:
            episode.stopped = [*episode.stopped, who][-MAX_REMEMBERED_STOPS:]
            self._output.stops.append(
                SessionStop(match.heading.title, episode.uid, match.agent, match.session, match.time_ms)
            )

    def _publish(self, episode: _Episode, activity: Activity, time_ms: int) -> None:
        episode.reported_count = episode.count
        heading, opening, scope = episode.heading, episode.opening, episode.key[1]
        info = FindingInfo(
            uid=episode.uid,
            title=heading.title,
            analytic=Analytic(heading.title),
            first_seen_time=episode.first_ms,
            last_seen_time=episode.last_ms,
            desc=heading.description,
            tags=[Tag(*tag.split(".", 1)) for tag in heading.tags],
        )
        message = opening.message + _SHARED_NOTES.get(scope, "")
        alert = Alert(info, activity, time_ms, Severity[heading.level.upper()], message, episode.count)
        alert.resources = [Resource(*one) for one in sorted(opening.resources, key=lambda one: one[0])]
        later = [episode.last_pointer] if episode.last_pointer not in opening.evidence else []
        alert.evidences = list(map(EvidenceItem, (*opening.evidence, *later)))
        details = {"rule_id": heading.id, "group": opening.group, "stops_session": heading.stops_session}
        alert.unmapped = {"kind": SIGMA, "scope": scope, "rules_sha256": episode.version}
        alert.unmapped |= {name: value for name, value in details.items() if value}
        self._output.alerts.append(alert)


def _counters(key: _Key) -> list[tuple[str, ...]]:
    rule, scope, agent, _ = key
    return [(rule,), (rule, agent)] if scope == "session" else [(rule,)]


def pointer_to(topic: str, partition: int, offset: int, event_id: str, time_ms: int) -> Pointer:
    return {"topic": topic, "partition": partition, "offset": offset, "event_id": event_id, "time": time_ms}
