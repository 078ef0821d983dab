"""Hands jobs to a Dask scheduler. Each job gives its own result, or else the whole run ends in an error.

Dask gives a dead worker's jobs to the others. This only has to notice when no answer will come.
"""

import asyncio
import logging
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from distributed import Client, KilledWorker

from sealtrail.base.backoff import call_with_deadline
from sealtrail.cluster.address import scheduler_address
from sealtrail.cluster.tasks import SAME_RELEASE, Answer, pack, run_task, source_sha256
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.reader.workers import QUEUED_PER_WORKER
from sealtrail.settings.sections import DaskSettings

MAX_QUEUED_JOBS = 10_000
RECOUNT_SECONDS = 5
CLOSE_SECONDS = 5

Job = TypeVar("Job")
Result = TypeVar("Result")


class _Sent(NamedTuple):
    job: Any
    task_sha256: str
    future: Any


def _connect(address: str, seconds: float) -> Any:
    """Certificates for tls:// come from Dask's own configuration."""
    for name in ("distributed", "distributed.client"):  # they log tracebacks of what we report
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        # Dask would wait for ever for a server that accepts the connection and then says nothing.
        return call_with_deadline(
            lambda: Client(address, timeout=seconds, set_as_default=False), seconds + CLOSE_SECONDS
        )
    except OSError:
        raise UnavailableError(
            f"No Dask scheduler answered at {address}.",
            fix="Check that it is up, that this is not its dashboard's port, and any certificates.",
        ) from None
    except Exception as error:  # Dask has no class for a wrong configuration
        raise ConfigError(
            f"Dask cannot connect to {address} ({type(error).__name__}).",
            fix="For tls://, name the authority, certificate and key in Dask's distributed.comm.tls.",
        ) from None


class DaskCluster:
    """It connects at the first job, so what needs no worker is done even while the cluster is away."""

    def __init__(self, address: str, settings: DaskSettings, warn: Callable[[str], None]) -> None:
        self._address = scheduler_address(address, allow_plaintext=settings.allow_plaintext)
        self._settings, self._warn = settings, warn
        self._client: Any = None
        self._threads: dict[str, int] | None = None  # by worker
        self._counted_at = 0.0

    def run(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Yields in order. Only a few jobs for each thread are under way, so memory does not grow."""
        running: deque[_Sent] = deque()
        for job in jobs:
            running.append(self._send(work, job))
            while len(running) > min(QUEUED_PER_WORKER * max(self._count_threads(), 1), MAX_QUEUED_JOBS):
                yield self._receive(running.popleft())
        while running:
            yield self._receive(running.popleft())

    def close(self) -> None:
        if self._client:
            with suppress(OSError):
                self._client.close(timeout=CLOSE_SECONDS)

    def _send(self, work: Callable[[Job], Result], job: Job) -> _Sent:
        self._client = self._client or _connect(self._address, self._settings.connect_seconds)
        task = pack(work, job)
        with _wrap_errors():
            # Under a key that came from the arguments, Dask could answer with an earlier run's result.
            future = self._client.submit(run_task, task, source_sha256(), key=f"sealtrail-{uuid.uuid4().hex}")
        return _Sent(job, sha256(task).hexdigest(), future)

    def _receive(self, sent: _Sent) -> tuple[Any, Any]:
        answer = self._wait_for(sent.future)
        if not isinstance(answer, Answer) or answer.task_sha256 != sent.task_sha256:
            raise _unfinished("A Dask worker's answer is not to the job that it was given.", SAME_RELEASE)
        if answer.result is None:
            raise _unfinished(f"A Dask worker failed. {answer.problem}", answer.fix)
        return sent.job, pickle.loads(answer.result)

    def _wait_for(self, future: Any) -> object:
        settings, started = self._settings, time.monotonic()
        staffed_at = started
        while (now := time.monotonic()) - started < settings.job_seconds:
            if self._count_threads():
                staffed_at = now
            elif now - staffed_at >= settings.worker_wait_seconds:
                raise _unfinished(
                    f"The Dask cluster has had no worker for {settings.worker_wait_seconds:g} s.",
                    "Start some, or raise dask.worker_wait_seconds.",
                )
            # A large result needs longer to arrive than it takes to ask whether there is one.
            seconds = settings.connect_seconds if future.done() else 1
            with _wrap_errors(), suppress(TimeoutError):
                return future.result(timeout=seconds)
        raise _unfinished(
            f"A job has not come back from Dask in {settings.job_seconds:g} s.",
            "Look for a worker that hangs, or raise dask.job_seconds.",
        )

    def _count_threads(self) -> int:
        if self._threads is None or time.monotonic() - self._counted_at > RECOUNT_SECONDS:
            with _wrap_errors():
                threads = self._client.nthreads(callback_timeout=self._settings.connect_seconds)
            if self._threads is None or len(threads) != len(self._threads):
                self._warn(f"Dask workers: {len(threads):,}." + " Waiting for one." * (not threads))
            self._threads, self._counted_at = threads, time.monotonic()
        return sum(self._threads.values())


@contextmanager
def _wrap_errors() -> Iterator[None]:
    try:
        yield
    except KilledWorker:
        raise _unfinished(
            "One job killed every Dask worker that tried it.", "Give the workers more memory."
        ) from None
    except (CancelledError, asyncio.CancelledError, OSError):
        raise _unfinished("The Dask scheduler went away, or cancelled a job.", "Check it.") from None
    except Exception as error:  # whatever the scheduler or a worker met before our code could run
        raise _unfinished(
            f"Dask could not run a job ({type(error).__name__}).", f"Check that it is up. {SAME_RELEASE}"
        ) from None


def _unfinished(problem: str, fix: str) -> SealtrailError:
    return UnavailableError(f"{problem} So the work is not finished.", fix=fix)
