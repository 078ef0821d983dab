"""A broker that is cut off from the others still answers as leader, with a log that ends too early.

This shows it on real brokers, and that `confirm_end` is not misled.

`make chaos-network` runs it, as: python -m tests.chaos.stale_leader
"""

import os
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from msgspec.structs import replace

from sealtrail.kafka.admin import Admin
from tests.chaos.fleet import PATIENCE_SECONDS
from tests.chaos.hosts import HOSTS, Hosts
from tests.chaos.network import Network
from tests.support import sealing, wait_until
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

CLIENTS = 30  # which broker a client asks is partly chance


def leader(deployment):
    """None if no broker answers."""
    time.sleep(0.5)
    deployment.forget_clients()  # they may be waiting for the broker that is cut off
    with suppress(KafkaException):
        topic = deployment.topics.events
        return deployment.admin.list_topics(topic, timeout=5).topics[topic].partitions[0].leader
    return None


def main():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    network = Network(HOSTS, seed=0)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        stack = cleanup.enter_context(temporary_stack(folder / "stack"))
        Hosts(network, stack, cleanup)
        deployment = Deployment(stack, folder / "deployment", 1)
        partition = sealing.events_partition(deployment)
        deployment.produce(*sealing.numbered(0, 10))

        former = leader(deployment)
        cut_off = [f"kafka-{former}"]
        others = [host for host in HOSTS if host not in (*cut_off, "sealer-1")]
        network.impair(cut_off, others, loss=1)
        network.impair(others, cut_off, loss=1)
        wait_until(lambda: leader(deployment) not in (former, None, -1), PATIENCE_SECONDS)
        deployment.produce(*sealing.numbered(10, 20))

        address = f"127.0.0.1:{stack._state.broker_ports[former - 1][0]}"
        kafka, misled = replace(deployment.settings.kafka, bootstrap_servers=address), 0
        with network.hosts["sealer-1"].entered():  # which reaches every broker
            for _ in range(CLIENTS):
                admin = Admin(kafka)
                misled += admin.ends([partition])[partition] == 10
                with pytest.raises(KafkaException, match="brokers disagree"):
                    admin.confirm_end(partition, 19)
                admin.confirm_end(partition, 20)
        print(f"{misled} of {CLIENTS} clients were told the old end, and none had it confirmed.")
        assert misled


if __name__ == "__main__":
    main()
