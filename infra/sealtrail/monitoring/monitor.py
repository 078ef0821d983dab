"""What a long-running command says about itself. Reading it never waits for Kafka, S3 or the command.

pulse = Pulse()
monitor.add("sealer", pulse)
while not monitor.stop.is_set():
    step()
    pulse.beat()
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
LAST_LOOK_SECONDS = 2

log = logging.getLogger(__name__)


class Loop(Protocol):
    @property
    def turned_at(self) -> float:
        """By `time.monotonic`."""

    @property
    def problem(self) -> str:
        """What keeps it from its work; empty if nothing does."""


@dataclass
class Heartbeat:
    """For a loop that keeps no account of its own."""

    turned_at: float = field(default_factory=time.monotonic)
    problem: str = STARTING

    def beat(self, problem: object = "") -> None:
        self.turned_at, self.problem = time.monotonic(), str(problem)

    async def keep_beating(self) -> None:
        """Run as a task, to show that an event loop turns."""
        while True:
            await asyncio.sleep(BEAT_SECONDS)  # first, so that a server listens before it is called ready
            self.beat()


@dataclass
class _Part:
    loop: Loop
    samples: Callable[[], Iterable[Sample]]
    look_problem: str = ""


class Monitor:
    """One that is not `served` starts no thread and asks Kafka nothing."""

    def __init__(self, settings: MonitorSettings, stop: threading.Event, *, served: bool = False) -> None:
        self.stop = stop
        self.served = served
        self._settings = settings
        self._parts: dict[str, _Part] = {}
        self._closed = threading.Event()
        self._lookers: list[threading.Thread] = []

    def add(
        self,
        name: str,
        loop: Loop,
        samples: Callable[[], Iterable[Sample]] = tuple,
        look: Callable[[], None] | None = None,
    ) -> None:
        """`samples` must answer at once, in any thread. Slow work goes in `look`, which is called again
        and again in a thread of its own; the part is not ready while that fails.
        """
        part = _Part(loop, samples)
        if look and self.served:
            part.look_problem = STARTING
            self._lookers.append(
                looker := threading.Thread(target=self._keep, args=(part, look), daemon=True)
            )
            looker.start()
        self._parts[name] = part

    def stuck(self) -> dict[str, str]:
        """The parts whose loop has stopped turning. A restart helps these, and no others."""
        now = time.monotonic()
        return {
            name: f"Its loop has not turned for {seconds:.0f} s."
            for name, part in self._parts.copy().items()
            if (seconds := now - part.loop.turned_at) > self._settings.stuck_seconds
        }

    def unready(self) -> dict[str, str]:
        if self.stop.is_set() or not self._parts:
            return {"process": "It is stopping." if self.stop.is_set() else STARTING}
        problems = {name: part.loop.problem or part.look_problem for name, part in self._parts.copy().items()}
        return {name: problem for name, problem in problems.items() if problem} | self.stuck()

    def samples(self) -> Iterator[Sample]:
        parts, stuck, unready = self._parts.copy(), self.stuck(), self.unready()
        for name, part in parts.items():
            yield Metric.HEALTHY.at(name not in stuck, part=name)
            yield Metric.READY.at(name not in unready and not self.stop.is_set(), part=name)
            yield from part.samples()

    def close(self) -> None:
        self._closed.set()
        deadline = time.monotonic() + LAST_LOOK_SECONDS
        for looker in self._lookers:
            looker.join(max(0, deadline - time.monotonic()))

    def _keep(self, part: _Part, look: Callable[[], None]) -> None:
        while not self._closed.is_set():
            try:
                look()
                if part.look_problem not in ("", STARTING):
                    log.info("Measuring works again.")
                part.look_problem = ""
            except Exception as error:  # figures that froze in silence would be worse than none
                known = isinstance(error, SealtrailError)
                problem = str(error) if known else f"Measuring failed with {type(error).__name__}."
                if part.look_problem in ("", STARTING):
                    log.warning("Not ready: %s", problem)
                part.look_problem = problem
            self._closed.wait(self._settings.refresh_seconds)
