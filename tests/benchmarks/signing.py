"""How long a round of checkpoints takes a sealer whose key is in a KMS, and how far apart the rounds are.

The KMS is a stand-in on loopback that waits before each signature. Kafka and S3 are real.
"""

import argparse
import statistics
import time
from collections import defaultdict
from itertools import pairwise

from tests.benchmarks.workload import deployments
from tests.signers.services import Kms, use_key


def main(partitions, delay_ms, seconds):
    with deployments() as deploy, Kms() as kms:
        deployment = deploy(partitions)
        env = use_key(deployment, kms)
        kms.delay_seconds = delay_ms / 1000
        sealer, end = deployment.start("seal", env=env), time.monotonic() + seconds
        while time.monotonic() < end:
            for partition in range(partitions):
                deployment.produce(b"a", partition=partition)
            time.sleep(2)
        times = defaultdict(list)
        for message in deployment.consume(deployment.topics.checkpoints):
            if b"\nmanifest " not in message.value():
                times[message.key()].append(message.timestamp()[1] / 1000)
        sealer.kill()
    # The sealer is still opening partitions during its first rounds.
    gaps = [later - earlier for log in times.values() for earlier, later in pairwise(log[-4:])]
    last = [log[-2] for log in times.values()]
    print(f"{len(times)} logs at {delay_ms} ms a signature: one round takes {max(last) - min(last):.2f} s")
    print(f"between a log's checkpoints: median {statistics.median(gaps):.2f} s, longest {max(gaps):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--partitions", type=int, default=256)
    parser.add_argument("--delay-ms", type=float, default=15)
    parser.add_argument("--seconds", type=float, default=75)
    main(**vars(parser.parse_args()))
