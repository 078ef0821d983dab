"""Shares out the segments that the cache lacks among the cores."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from sealtrail.auditor.reader import Archive, Sealed
from sealtrail.auditor.tables.index import Part, Source
from sealtrail.errors import UnavailableError

PART_RECORDS = 250_000  # a part ends with the segment that passes this
PARALLEL_FROM_RECORDS = 30_000  # below it, starting processes costs more than they save

Job = list[tuple[Sealed, Source]]


def build_parts(
    archive: Archive, folder: Path, segments: Iterable[tuple[Sealed, Source]], workers: int | None
) -> Iterator[Part]:
    jobs, first, records = _jobs(segments), list[Job](), 0
    while (records < PARALLEL_FROM_RECORDS or len(first) < 2) and (job := next(jobs, None)):
        first.append(job)
        records += sum(sealed.manifest.record_count for sealed, _ in job)
    if not first:
        return
    from sealtrail.auditor.tables.parts import build_part  # pyarrow is slow to import

    build = partial(build_part, archive.store, archive.keyring, archive.retention.days, folder)
    workers = workers or _usable_cores()
    if workers == 1 or len(first) == 1 or records < PARALLEL_FROM_RECORDS:
        yield from map(build, chain(first, jobs))
    else:
        yield from _in_parallel(build, chain(first, jobs), workers)


def _jobs(segments: Iterable[tuple[Sealed, Source]]) -> Iterator[Job]:
    for _, day in groupby(segments, lambda pair: (pair[1].partition, pair[1].period[0].date())):
        job, records = Job(), 0
        for sealed, source in day:
            job.append((sealed, source))
            records += sealed.manifest.record_count
            if records >= PART_RECORDS:
                yield job
                job, records = Job(), 0
        if job:
            yield job


def _in_parallel(build: Callable[[Job], Part], jobs: Iterable[Job], workers: int) -> Iterator[Part]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    running: set[Future[Part]] = set()
    try:
        for job in jobs:
            running.add(pool.submit(build, job))
            if len(running) > workers:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        yield from (future.result() for future in running)
    except BrokenExecutor:
        raise UnavailableError(
            "A worker died, perhaps for lack of memory. Try again with --workers 1."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
