"""The Parquet build on one core and on all, and one session out of the whole cache.

python -m tests.benchmarks.query [--events 10000000] [--keep FOLDER] [--one-build]

Each figure is a whole `sealtrail` process, start-up included, on an archive in a folder.
"""

import argparse
import random
import statistics
import tempfile
import uuid
from pathlib import Path

from sealtrail.events.codec import encode
from tests.benchmarks.processes import measure
from tests.benchmarks.workload import samples
from tests.investigating.archives import FolderArchive, call, outcome

PARTITIONS = 4
EVENTS_AN_HOUR = 400_000
CALLS_A_SESSION = 20
SESSIONS_AT_ONCE = 200
ROUNDS = 5
AGENT, SESSION, INTENT, OUTCOME = "A" * 9, "S" * 32, "I" * 36, "O" * 36


def templates():
    """Each sample call's two events, encoded with stand-ins for their ids."""
    for row in samples():
        who = {"event_id": INTENT, "agent_id": AGENT, "session_id": SESSION}
        intent = call(row["tool_name"], "started", arguments=row["arguments"], **who)
        yield encode(intent), encode(outcome(intent, event_id=OUTCOME, result_summary=row["result_summary"]))


def write_archive(folder, events):
    """Calls of two events each, in sessions that overlap. Returns the id of a session in the middle."""
    archive, chance, pairs = FolderArchive(folder, PARTITIONS), random.Random(1), list(templates())
    for number in range(events // 2):
        if number % (SESSIONS_AT_ONCE * CALLS_A_SESSION) == 0:
            sessions = [chance.randbytes(16).hex() for _ in range(SESSIONS_AT_ONCE)]
        if number == events // 4:
            chosen = sessions[0]
        agent, values = number % SESSIONS_AT_ONCE, chance.choice(pairs)
        ids = {
            AGENT: f"agent-{agent:03}",
            SESSION: sessions[agent],
            INTENT: uuid.uuid4(),
            OUTCOME: uuid.uuid4(),
        }
        for stand_in, real in ids.items():
            values = [value.replace(stand_in.encode(), str(real).encode(), 1) for value in values]
        archive.add(*values, partition=agent % PARTITIONS)
        if (number + 1) % (EVENTS_AN_HOUR // 2) == 0:
            archive.seal()
    archive.seal()
    return chosen


def show(title, folder, *words, rounds=1):
    place = ("--json", folder / "archive", "--key", folder / "sealer.pub", "--cache", folder / "cache")
    runs = [measure(*words, *place) for _ in range(rounds)]
    wall, cpu, peak, lines = map(statistics.median, zip(*runs, strict=True))
    print(f"{title:<34} {wall:8.2f} s wall {cpu:8.2f} s CPU {peak:6.0f} MB {lines:6.0f} rows", flush=True)
    return wall


def build(folder, events, one_build):
    session = write_archive(folder, events)
    rebuild = ("query", "SELECT count(*) FROM events", "--rebuild")
    every = show("build, all cores", folder, *rebuild)
    if not one_build:
        print(f"{show('build, one worker', folder, *rebuild, '--workers', 1) / every:.2f}x on all cores")
    size = sum(path.stat().st_size for path in (folder / "cache").rglob("*.parquet"))
    print(f"{events:,} events, {size / events:.0f} bytes each")
    (folder / "session").write_text(session)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument(
        "--keep", type=Path, help="a folder for the archive and cache, used again if it exists"
    )
    parser.add_argument("--one-build", action="store_true", help="leave out the build on one core")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "session").exists():
            build(folder, options.events, options.one_build)
        session = (folder / "session").read_text()
        questions = {
            "one session, SQL": ("query", f"FROM calls WHERE session_id = '{session}'"),
            "one session, timeline": ("timeline", "--session", session),
        }
        for title, words in questions.items():
            for flags in ([], ["--cached"]):
                show(" ".join([title, *flags]), folder, *words, *flags, rounds=ROUNDS)
        show(
            "calls by tool --cached",
            folder,
            "query",
            "SELECT tool_name, count(*) FROM calls GROUP BY ALL",
            "--cached",
        )


if __name__ == "__main__":
    main()
