"""The Parquet build on one core and on all, and one session out of the whole cache.

python -m tests.benchmarks.query [--events 10000000] [--keep FOLDER]

Each figure is a whole `sealtrail` process, start-up included, on an archive in a folder.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.investigating.archives import FolderArchive, call, outcome
from tests.support.commands import SEALTRAIL

PARTITIONS = 4
EVENTS_AN_HOUR = 400_000
CALLS_A_SESSION = 20
SESSIONS_AT_ONCE = 200
ROUNDS = 3
SHARED_CALLS = Path(__file__).resolve().parents[3] / "shared" / "data" / "tool-calls.jsonl"


def samples():
    if SHARED_CALLS.exists():
        return [json.loads(line) for line in SHARED_CALLS.read_text().splitlines()]
    return [{"tool_name": "search", "arguments": {"q": os.urandom(40).hex()}} for _ in range(5000)]


def write_archive(folder, events):
    """Calls of two events each, in sessions that overlap. Returns the archive and one session's id."""
    archive, chance, rows = FolderArchive(folder, PARTITIONS), random.Random(1), samples()
    for number in range(events // 2):
        if number % (SESSIONS_AT_ONCE * CALLS_A_SESSION) == 0:
            sessions = [chance.randbytes(16).hex() for _ in range(SESSIONS_AT_ONCE)]
        agent, row = number % SESSIONS_AT_ONCE, chance.choice(rows)
        who = {"agent_id": f"agent-{agent}", "session_id": sessions[agent]}
        intent = call(row["tool_name"], "started", arguments=row["arguments"], **who)
        ended = outcome(intent, result_summary=row.get("result_summary") or "")
        archive.add(intent, ended, partition=agent % PARTITIONS)
        if (number + 1) % (EVENTS_AN_HOUR // 2) == 0:
            archive.seal()
    return archive.seal(), sessions[0]


def measure(archive, *words):
    """Wall seconds, CPU seconds, the largest process's peak MB, and the lines printed."""
    command = [
        *SEALTRAIL,
        *words,
        "--json",
        archive.root,
        "--key",
        archive.key_file,
        "--cache",
        archive.cache,
    ]
    # A child of this process would start from its peak memory.
    report = "import os,subprocess,sys;_,s,u=os.wait4(subprocess.Popen(sys.argv[1:]).pid,0);"
    report += "print(u.ru_utime+u.ru_stime,u.ru_maxrss/1024);sys.exit(s and 1)"
    started = time.perf_counter()
    done = subprocess.run([SEALTRAIL[0], "-S", "-c", report, *command], stdout=subprocess.PIPE, check=True)
    *lines, usage = done.stdout.splitlines()
    return time.perf_counter() - started, *map(float, usage.split()), len(lines)


def show(title, runs):
    wall, cpu, peak, lines = map(statistics.median, zip(*runs, strict=True))
    print(f"{title:<34} {wall:8.2f} s wall {cpu:8.2f} s CPU {peak:6.0f} MB {lines:6.0f} rows", flush=True)
    return wall


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a new folder for the archive and the cache")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        archive, session = write_archive(options.keep or Path(scratch), options.events)
        build = ("query", "SELECT count(*) FROM events", "--rebuild")
        one = show("build, one worker", [measure(archive, *build, "--workers", "1")])
        every = show("build, all cores", [measure(archive, *build)])
        size = sum(path.stat().st_size for path in archive.cache.rglob("*.parquet"))
        print(f"{options.events:,} events, of {size / options.events:.0f} bytes each in the cache.")
        print(f"All cores are {one / every:.2f} times as fast as one.")
        questions = {
            "one session, SQL": ("query", f"FROM calls WHERE session_id = '{session}'"),
            "one session, timeline": ("timeline", "--session", session),
            "calls by tool": ("query", "SELECT tool_name, count(*) FROM calls GROUP BY ALL"),
        }
        for title, words in questions.items():
            for flags in ([], ["--cached"]):
                show(" ".join([title, *flags]), [measure(archive, *words, *flags) for _ in range(ROUNDS)])


if __name__ == "__main__":
    main()
