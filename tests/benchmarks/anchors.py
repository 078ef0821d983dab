"""What anchoring costs, on a store in memory, with OpenSSL and the stand-in witness.

python -m tests.benchmarks.anchors [--partitions 256] [--hours 24]
"""

import argparse
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sealtrail.verify import verify
from tests.anchors.site import Site
from tests.support.notaries import Authority, StandInWitness


def measured(site, work):
    requests, started = site.store.requests, time.process_time()
    result = work()
    return (
        result,
        f"{time.process_time() - started:.2f} CPU s, {site.store.requests - requests:,} requests to S3",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=256)
    parser.add_argument("--hours", type=int, default=24)
    sizes = parser.parse_args()
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=sizes.hours + 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        Authority(Path(folder)) as authority,
        StandInWitness() as witness,
    ):
        site = Site(witness, authority=authority, partitions=sizes.partitions, start=start).run(
            sizes.hours - 1
        )
        before, asked = set(site.seal().store.keys), authority.requests + witness.requests
        _, cost = measured(site, site.anchor)
        stored = sum(len(site.store.entries[key][0][1].data) for key in set(site.store.keys) - before)
        asked = authority.requests + witness.requests - asked
        print(f"one round over {sizes.partitions} partitions: {cost}, {asked} to notaries, {stored:,} bytes")
        plain, cost = measured(site, lambda: verify(site.open()))
        print(f"verify of {plain.manifests:,} manifests: {plain.verdict}, {cost}")
        anchored, cost = measured(site, lambda: site.verify(allowance=timedelta(hours=sizes.hours + 1)))
        print(f"the same with their anchors: {anchored.verdict}, {cost}")


if __name__ == "__main__":
    main()
