"""Notices that an agent which the policy expects has stopped writing."""

import heapq
from collections.abc import Mapping

import msgspec

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.ocsf import bounded
from sealtrail.ocsf.alert import stable_uid
from sealtrail.rules.episodes import Pointer
from sealtrail.rules.pipeline.episodes import PipelineEpisodes, PipelineViolation
from sealtrail.rules.processor import Output, Saved, entries_under

_ENTRY = "expected/"


class _Expected(msgspec.Struct):
    agent_id: str
    since_ms: int  # of its last event, or of when the wait for its first began
    last_event: Pointer = {}
    episode: str = ""  # while it is silent


class Silence:
    """Waits for the expected agents whose events belong in one partition."""

    def __init__(
        self, limits: Mapping[str, int], episodes: PipelineEpisodes, output: Output, saved: Saved
    ) -> None:
        self._limits = limits
        self._episodes = episodes
        self._output = output
        self._agents = {expected.agent_id: expected for expected in entries_under(saved, _ENTRY, _Expected)}
        # A heap with an entry for each agent that is not silent. Its time is checked again when it comes.
        self._due: list[tuple[int, str]] = []
        self._begun = False

    def pass_time(self, time_ms: int) -> None:
        if not self._begun:
            self._begin(time_ms)
        while self._due and self._due[0][0] < time_ms:
            due_ms, agent_id = heapq.heappop(self._due)
            expected = self._agents[agent_id]
            if self._due_ms(expected) > due_ms:
                self._wait_for(expected)
                continue
            since = format_ns(expected.since_ms * NS_PER_MS)
            message = (
                f"Agent {bounded(agent_id)} has written nothing since {since[:19]}Z; the policy expects it "
                f"every {self._limits[agent_id]:,} s."
            )
            evidence = {**expected.last_event, "silent_since": since}
            self._episodes.close_quiet(due_ms)
            violation = PipelineViolation("silent_agent", agent_id, message, evidence)
            expected.episode = self._episodes.report(violation, due_ms, hold=True)
            self._save(expected)

    def expects(self, agent_id: str) -> bool:
        return agent_id in self._agents

    def hear(self, agent_id: str, event: Pointer, time_ms: int) -> None:
        expected = self._agents[agent_id]
        expected.since_ms, expected.last_event = time_ms, event
        if expected.episode:
            self._episodes.release(expected.episode, time_ms)
            expected.episode = ""
            self._wait_for(expected)
        self._save(expected)

    def _begin(self, time_ms: int) -> None:
        """The policy may have gained or lost agents since the state was saved."""
        self._begun = True
        for agent_id in self._agents.keys() - self._limits.keys():
            if episode := self._agents.pop(agent_id).episode:
                self._episodes.release(episode, time_ms)
            self._output.state[_ENTRY + stable_uid(agent_id)] = None
        for agent_id in self._limits:
            if agent_id not in self._agents:
                self._agents[agent_id] = _Expected(agent_id, time_ms)
                self._save(self._agents[agent_id])
            if not self._agents[agent_id].episode:
                self._wait_for(self._agents[agent_id])

    def _due_ms(self, expected: _Expected) -> int:
        return expected.since_ms + self._limits[expected.agent_id] * 1000

    def _wait_for(self, expected: _Expected) -> None:
        heapq.heappush(self._due, (self._due_ms(expected), expected.agent_id))

    def _save(self, expected: _Expected) -> None:
        self._output.state[_ENTRY + stable_uid(expected.agent_id)] = expected
