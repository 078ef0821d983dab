"""Sixteen processes make the approved call at once, each as if on a machine of its own."""

import multiprocessing
import sys
from pathlib import Path

import sealtrail.guard.approval_gate  # noqa: F401  (loaded once, before the forks)
from tests.approvals.desk import Desk


def attempt(desk, number, barrier, results):
    recorder = desk.new_recorder(machine=f"state-{number}", timeout_seconds=120)
    barrier.wait(120)
    result = desk.send(recorder)
    results.put("ran" if desk.sent else result)


if __name__ == "__main__":
    desk, forks = Desk(Path(sys.argv[1]), sys.argv[2]), multiprocessing.get_context("fork")
    barrier, results = forks.Barrier(16), forks.Queue()
    for number in range(16):
        forks.Process(target=attempt, args=(desk, number, barrier, results)).start()
    for _ in range(16):
        print(results.get(timeout=180))
