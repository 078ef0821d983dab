"""Drives a watcher with no Kafka, at times that the test chooses."""

import itertools

import msgspec

from sealtrail.events.codec import encode
from sealtrail.policy.load import parse_policy
from sealtrail.rules.pipeline.rule import PipelineRule
from tests.detectors.events import POLICY, created, records
from tests.detectors.ocsf import valid_finding

START_MS = 1_800_000_000_000
_ids = itertools.count()


def event(number=None, *, kind="log", agent="writer-1", stream="s", dated=0, **fields):
    """`dated` is the agent's own time, in seconds from the start."""
    numbering = {} if number is None else {"stream_id": stream, "stream_seq": number}
    needed = {"log": {"message": "m"}, "error": {"error_type": "Timeout"}}.get(kind, {})
    head = {"kind": kind, "event_id": f"e{next(_ids)}", "agent_id": agent}
    return encode({**head, "timestamp": (START_MS + dated * 1000) * 10**6, **numbering, **needed, **fields})


class Driver:
    """It restarts from its saved state after every step, unless `restarts` is off."""

    def __init__(self, extra_policy="", *, first_offset=0, restarts=True):
        self.policy = parse_policy(POLICY + extra_policy)
        self.findings = []
        self.saved = {}
        self._offset = first_offset
        self._restarts = restarts
        self.restart()

    def restart(self):
        self.stage = PipelineRule(self.policy, "events", 0, 1, self.saved)

    def feed(self, *values, at=0, headers=None):
        self.stage.feed(records(values, self._offset, START_MS + at * 1000, headers))
        self._offset += len(values)
        return self._commit()

    def idle_until(self, at):
        self.stage.idle_until(START_MS + at * 1000)
        return self._commit()

    def once(self):
        self.stage.report_counts()
        return self._commit()

    def alerts(self):
        """The kind and latest count of each alert."""
        latest = {finding["finding_info"]["uid"]: finding for finding in self.findings}
        assert len(latest) == len(created(self.findings))
        return sorted((finding["unmapped"]["kind"], finding["count"]) for finding in latest.values())

    def _commit(self):
        output = self.stage.drain()
        self.findings += [valid_finding(finding.value) for finding in output.findings]
        for entry, value in output.state.items():
            if value is None:
                self.saved.pop(entry, None)
            else:
                self.saved[entry] = msgspec.msgpack.encode(value)
        if self._restarts:
            self.restart()
        return self
