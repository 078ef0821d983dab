"""One Apache Kafka node, both broker and KRaft controller."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from sealtrail.kafka_client import client_config
from sealtrail.settings.sections import KafkaSettings
from sealtrail.stack import programs
from sealtrail.stack.server import Server
from sealtrail.stack.state import LOOPBACK, State

_PROPERTIES_FILE = "server.properties"
_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Djava.awt.headless=true",
    "-Dlog4j2.level=WARN",
    "-Dlog4j2.disableJmx=true",
)
_SMALL_AND_QUICK = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "broker.heartbeat.interval.ms": 250,
    "broker.session.timeout.ms": 4000,  # a killed broker cannot rejoin before this has passed
    "controller.quorum.append.linger.ms": 1,
}


class Broker(Server):
    def __init__(self, stack_folder: Path, state: State, node_id: int) -> None:
        super().__init__(stack_folder / f"kafka-{node_id}")
        self.node_id = node_id
        self._state = state

    @property
    def port(self) -> int:
        return self._state.broker_ports[self.node_id - 1][0]

    def launch(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        java = [str(programs.java()), *_JVM_OPTIONS, "-cp", str(programs.kafka_jars() / "*")]
        if not (self.folder / "data").exists():
            self._format(java)
        self._write_properties(data_folder="data")
        self._spawn([*java, "kafka.Kafka", _PROPERTIES_FILE], os.environ)

    def is_ready(self) -> bool:
        """True once it answers as a member of this cluster that is not fenced."""
        try:
            socket.create_connection((LOOPBACK, self.port), timeout=2).close()
            admin = AdminClient(client_config(KafkaSettings(bootstrap_servers=f"{LOOPBACK}:{self.port}")))
            cluster = admin.list_topics(timeout=3)
        except (OSError, KafkaException):
            return False
        return cluster.cluster_id == self._state.cluster_id and self.node_id in cluster.brokers

    def _format(self, java: list[str]) -> None:
        """Formats beside the data folder, so that an interruption leaves no half-made one."""
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        self._write_properties(data_folder=draft.name)
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self._state.cluster_id}"]
        with self.log_file.open("ab") as output:
            answer = subprocess.run(
                [*java, *tool, "--config", _PROPERTIES_FILE],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if answer.returncode:
            raise self.failure("could not format its storage")
        draft.rename(self.folder / "data")

    def _write_properties(self, data_folder: str) -> None:
        nodes = dict(enumerate(self._state.broker_ports, start=1))
        replicas = min(len(nodes), 3)
        in_sync = min(replicas, 2)
        voters = (f"{node_id}@{LOOPBACK}:{ports[1]}" for node_id, ports in nodes.items())
        clients = f"PLAINTEXT://{LOOPBACK}:{self.port}"
        listeners = {
            "listeners": f"{clients},CONTROLLER://{LOOPBACK}:{nodes[self.node_id][1]}",
            "advertised.listeners": clients,
        }
        properties = {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "log.dirs": data_folder,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "auto.create.topics.enable": "false",
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": in_sync,
            # In a cluster, a controlled shutdown needs a quorum, which the last nodes to stop would lack.
            "controlled.shutdown.enable": str(len(nodes) == 1).lower(),
            **_SMALL_AND_QUICK,
            **self._state.broker_properties,
        }
        for name, own in listeners.items():  # more may be added, but the stack needs its own
            properties[name] = ",".join(filter(None, (own, self._state.broker_properties.get(name))))
        lines = (f"{name}={value}\n" for name, value in properties.items())
        (self.folder / _PROPERTIES_FILE).write_text("".join(lines))
