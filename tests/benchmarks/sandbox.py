"""What the sandbox adds to a command, in an empty workspace and in a large one."""

import argparse
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from sealtrail.policy.model import GuardLimits
from sealtrail.sandbox import Confinement, run

COMMAND = ["bash", "-c", ":"]


def median_ms(work, rounds):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def main(files, rounds):
    bare = median_ms(partial(subprocess.run, COMMAND, capture_output=True), rounds)
    for count in (0, files // 10, files):
        with tempfile.TemporaryDirectory() as root:
            for n in range(count):
                (path := Path(root, f"folder{n // 10}", f"module{n}.py")).parent.mkdir(exist_ok=True)
                path.touch()
            confined = median_ms(
                partial(run, Confinement(root, GuardLimits()), COMMAND, root, len, len), rounds
            )
        print(f"{count:,} files: the sandbox adds {confined - bare:.1f} ms to {bare:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=41)
    main(**vars(parser.parse_args()))
