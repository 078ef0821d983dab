"""Runs the pipeline rule, and builds events for it."""

import itertools

from sealtrail.events.codec import encode
from tests.detect import driver
from tests.detect.events import POLICY, created
from tests.detect.ocsf import valid_finding

_ids = itertools.count()


def event(number=None, *, kind="log", agent="writer-1", stream="s", dated=0, **fields):
    """`dated` is the agent's own time, in seconds from the start."""
    numbering = {} if number is None else {"stream_id": stream, "stream_seq": number}
    needed = {"log": {"message": "m"}, "error": {"error_type": "Timeout"}}.get(kind, {})
    head = {"kind": kind, "event_id": f"e{next(_ids)}", "agent_id": agent}
    return encode(
        {**head, "timestamp": (driver.START_MS + dated * 1000) * 10**6, **numbering, **needed, **fields}
    )


class Driver(driver.Driver):
    """It restarts from its saved state after every step, unless `restarts` is off."""

    parse = staticmethod(valid_finding)

    def __init__(self, extra_policy="", *, first_offset=0, restarts=True):
        super().__init__("pipeline", POLICY + extra_policy, first_offset=first_offset)
        self._restarts = restarts

    def alerts(self):
        """The kind and latest count of each alert."""
        latest = {finding["finding_info"]["uid"]: finding for finding in self.findings}
        assert len(latest) == len(created(self.findings))
        return sorted((finding["unmapped"]["kind"], finding["count"]) for finding in latest.values())

    def _settle(self):
        super()._settle()
        if self._restarts:
            self.restart()
        return self
