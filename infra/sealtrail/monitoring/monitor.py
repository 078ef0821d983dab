"""What a long-running command says about itself. Reading it never waits for Kafka, S3 or the command.

heartbeat = Heartbeat()
monitor.add("sealer", heartbeat)
while not monitor.stop.is_set():
    step()
    heartbeat.beat()
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from sealtrail.errors import SealtrailError
from sealtrail.monitoring.metrics import Metric, Sample
from sealtrail.settings.sections import MonitorSettings

STARTING = "It is starting."
BEAT_SECONDS = 0.25
LAST_PROBE_SECONDS = 2

log = logging.getLogger(__name__)


class Loop(Protocol):
    @property
    def last_beat(self) -> float:
        """When it last went round, by `time.monotonic`."""

    @property
    def problem(self) -> str:
        """What keeps it from its work; empty if nothing does."""


@dataclass
class Heartbeat:
    """A `Loop` that its owner updates, by calling `beat` in each round."""

    last_beat: float = field(default_factory=time.monotonic)
    problem: str = STARTING

    def beat(self, problem: object = "") -> None:
        self.last_beat, self.problem = time.monotonic(), str(problem)

    async def keep_beating(self) -> None:
        """Run as a task, to show that an event loop turns."""
        while True:
            await asyncio.sleep(BEAT_SECONDS)  # first, so that a server listens before it is called ready
            self.beat()


@dataclass
class _Part:
    loop: Loop
    samples: Callable[[], Iterable[Sample]]
    probe_problem: str = ""


class Monitor:
    """Collects the health of a process's parts. Unless it is `served`, it runs no probes."""

    def __init__(self, settings: MonitorSettings, stop: threading.Event, *, served: bool = False) -> None:
        self.stop = stop
        self.served = served
        self._settings = settings
        self._parts: dict[str, _Part] = {}
        self._closed = threading.Event()
        self._probers: list[threading.Thread] = []

    def add(
        self,
        name: str,
        loop: Loop,
        samples: Callable[[], Iterable[Sample]] = tuple,
        probe: Callable[[], None] | None = None,
    ) -> None:
        """`samples` must answer at once, in any thread. Slow work goes in `probe`, which is called again
        and again in a thread of its own; the part is not ready while that fails.
        """
        part = _Part(loop, samples)
        if probe and self.served:
            part.probe_problem = STARTING
            self._probers.append(
                prober := threading.Thread(target=self._keep_probing, args=(part, probe), daemon=True)
            )
            prober.start()
        self._parts[name] = part

    def stuck(self) -> dict[str, str]:
        """The parts whose loop has stopped turning. A restart helps these, and no others."""
        now = time.monotonic()
        return {
            name: f"Its loop has not turned for {seconds:.0f} s."
            for name, part in self._parts.copy().items()
            if (seconds := now - part.loop.last_beat) > self._settings.stuck_seconds
        }

    def unready(self) -> dict[str, str]:
        if self.stop.is_set() or not self._parts:
            return {"process": "It is stopping." if self.stop.is_set() else STARTING}
        problems = {
            name: part.loop.problem or part.probe_problem for name, part in self._parts.copy().items()
        }
        return {name: problem for name, problem in problems.items() if problem} | self.stuck()

    def samples(self) -> Iterator[Sample]:
        parts, stuck, unready = self._parts.copy(), self.stuck(), self.unready()
        for name, part in parts.items():
            yield Metric.HEALTHY.at(name not in stuck, part=name)
            yield Metric.READY.at(name not in unready and not self.stop.is_set(), part=name)
            yield from part.samples()

    def close(self) -> None:
        self._closed.set()
        deadline = time.monotonic() + LAST_PROBE_SECONDS
        for prober in self._probers:
            prober.join(max(0, deadline - time.monotonic()))

    def _keep_probing(self, part: _Part, probe: Callable[[], None]) -> None:
        while not self._closed.is_set():
            try:
                probe()
                if part.probe_problem not in ("", STARTING):
                    log.info("Measuring works again.")
                part.probe_problem = ""
            except Exception as error:  # figures that froze in silence would be worse than none
                known = isinstance(error, SealtrailError)
                problem = str(error) if known else f"Measuring failed with {type(error).__name__}."
                if part.probe_problem in ("", STARTING):
                    log.warning("Not ready: %s", problem)
                part.probe_problem = problem
            self._closed.wait(self._settings.refresh_seconds)
