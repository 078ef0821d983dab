"""How long a snapshot of a workspace takes, the first time and after a few files have changed."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from sealtrail.snapshots import SnapshotStore


def timed(root):
    started = time.perf_counter(), time.process_time()
    with SnapshotStore(root.parent / "state", root, (), 1 << 30).locked() as store:
        store.take()
    return time.perf_counter() - started[0], time.process_time() - started[1]


def main(files, changed, rounds):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, "work")
        paths = [root / f"package{n // 400}" / f"folder{n // 10}" / f"module{n}.py" for n in range(files)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(rng.randbytes(2048).hex())
        time.sleep(0.1)
        print("first snapshot of {:,} files: {:.2f} s, CPU {:.2f} s".format(files, *timed(root)))
        times = []
        for _ in range(rounds):
            for path in rng.sample(paths, changed):
                path.write_text(rng.randbytes(2048).hex())
            times.append(timed(root))
    wall, cpu = map(statistics.median, zip(*times, strict=True))
    print(f"with {changed} changed, median of {rounds}: {wall:.3f} s, CPU {cpu:.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--changed", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=9)
    main(**vars(parser.parse_args()))
