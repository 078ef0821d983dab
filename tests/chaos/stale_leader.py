"""A broker that is cut off from the others still answers as leader, with a log that ends too early.

No sealer, detector or forwarder that asks it may report the newer records as gone.

`make chaos-network` runs it, as: python -m tests.chaos.stale_leader
"""

import os
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException

from tests.chaos.fleet import PATIENCE_SECONDS
from tests.chaos.hosts import HOSTS, Hosts
from tests.chaos.network import Network
from tests.support import sealing, wait_until
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

ATTEMPTS = 6  # which broker a client asks is partly chance


def leader_of(deployment):
    time.sleep(0.5)
    with suppress(KafkaException):
        topic = deployment.topics.events
        return deployment.admin.list_topics(topic, timeout=5).topics[topic].partitions[0].leader
    return -1


def main():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    network = Network(HOSTS, seed=0)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        stack = cleanup.enter_context(temporary_stack(folder / "stack"))
        Hosts(network, stack, cleanup)
        deployment = Deployment(stack, folder / "deployment", 1)
        deployment.produce(*sealing.numbered(0, 10))
        run = partial(deployment.run, timeout=PATIENCE_SECONDS)
        assert run("detect", "--once").returncode == 0

        stale = leader_of(deployment)
        name = f"kafka-{stale}"
        others = [host for host in HOSTS if host not in (name, "sealer-1")]
        network.impair([name], others, loss=1)
        network.impair(others, [name], loss=1)
        wait_until(lambda: leader_of(deployment) not in (stale, -1), PATIENCE_SECONDS)
        deployment.produce(*sealing.numbered(10, 20))
        for command in ("detect", "seal"):
            wait_until(lambda command=command: run(command, "--once").returncode == 0, PATIENCE_SECONDS)

        asks_it_first = {
            "SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{stack._state.broker_ports[stale - 1][0]}"
        }
        with network.hosts["sealer-1"].entered():
            for _ in range(ATTEMPTS):
                for command in ("seal", "detect"):
                    started = time.monotonic()
                    done = run(command, "--once", env=asks_it_first)
                    print(
                        command, done.returncode, time.monotonic() - started, done.stderr[-400:], flush=True
                    )
                    assert done.returncode in (0, 4), done.stderr
        network.heal()
        wait_until(lambda: run("seal", "--once").returncode == 0, PATIENCE_SECONDS)

        alerts = [
            one.value() for topic in deployment.topics.alerts_and_sigma for one in deployment.consume(topic)
        ]
        print(sealing.problems(deployment), [one for one in alerts if b"cut back" in one])
        assert sealing.problems(deployment) == []
        assert sealing.values(deployment) == sealing.numbered(0, 20)
        assert not any(b"cut back" in alert for alert in alerts)
        print("Nothing was reported as gone.")


if __name__ == "__main__":
    main()
