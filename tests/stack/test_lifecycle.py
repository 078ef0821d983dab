import json
import socket
import stat
from pathlib import Path

import psutil
import pytest

from sealtrail.archive.s3 import s3_client
from sealtrail.errors import UnavailableError
from sealtrail.settings.key_files import read_keyring, read_signing_key
from sealtrail.settings.load import load_settings
from sealtrail.stack.local import LocalStack
from sealtrail.stack.state import is_free
from tests.support import wait_until
from tests.support.commands import run_cli


def stack_command(stack, *args, env=None):
    """It returns only once the command's pipes are closed, so no server may hold them."""
    done = run_cli("stack", *args, "--dir", stack.folder, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def status(stack):
    return json.loads(stack_command(stack, "status", "--json"))


def test_status_agrees_with_the_settings_file(stack):
    facts = status(stack)
    settings = load_settings(stack.config)

    assert facts["running"]
    assert facts["bootstrap_servers"] == settings.kafka.bootstrap_servers
    assert facts["events_topic"] == "sealtrail.events"
    assert facts["s3_endpoint"] == settings.archive.endpoint_url
    assert facts["bucket"] == settings.archive.bucket
    assert facts["access_key"] == settings.archive.access_key
    assert facts["secret_key"] == settings.archive.secret_key
    assert facts["secret_key"] not in stack_command(stack, "status")
    (public_key,) = read_keyring(Path(facts["public_key_file"]))
    assert public_key.id == read_signing_key(settings.sealer.signing_key_file).public.id
    assert stat.S_IMODE(stack.config.stat().st_mode) == 0o600


def test_servers_listen_on_loopback_only(stack):
    for server in stack.servers:
        sockets = psutil.Process(server.pid).net_connections()
        addresses = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
        assert addresses - {"::1"} == {"127.0.0.1"}


@pytest.mark.long
def test_up_repairs_and_down_loses_nothing(own_stack, make_deployment):
    stack_command(own_stack, "up")
    first = status(own_stack)
    deployment = make_deployment(stack=own_stack)
    deployment.produce(b"kept", key=b"agent")
    deployment.s3.put_object(Bucket=deployment.bucket, Key="kept", Body=b"kept")

    # Only the server that died is started again, and variables do not redirect the provisioning.
    own_stack.store.kill()
    stack_command(own_stack, "up", env={"SEALTRAIL_ARCHIVE_BUCKET": "elsewhere"})
    repaired = status(own_stack)
    assert repaired["pids"]["kafka-1"] == first["pids"]["kafka-1"]
    assert repaired["pids"]["minio"] not in (None, first["pids"]["minio"])
    assert repaired | {"pids": None} == first | {"pids": None}
    assert "elsewhere" not in {bucket["Name"] for bucket in deployment.s3.list_buckets()["Buckets"]}

    stack_command(own_stack, "up", "--content", "Erasable")
    settings = load_settings(own_stack.config)
    assert (
        settings.privacy.erasable and settings.archive.content_bucket == status(own_stack)["content_bucket"]
    )
    assert "sealtrail.events.erasable" in deployment.admin.list_topics(timeout=60).topics
    assert "no way back" in run_cli("stack", "up", "--content", "locked", "--dir", own_stack.folder).stderr

    own_stack.config.write_bytes(own_stack.config.read_bytes() + b"# mine\r\n")
    own_stack.settings.policy.file.write_text("# mine\n")
    key = own_stack.settings.sealer.signing_key_file.read_text()
    own_stack.store.freeze()
    stack_command(own_stack, "down")
    store_port = int(first["s3_endpoint"].rpartition(":")[2])
    assert is_free(store_port) and is_free(own_stack.brokers[0].port)

    with socket.create_server(("127.0.0.1", store_port)):
        stack_command(own_stack, "up")
    settings = load_settings(own_stack.config)
    assert settings.archive.endpoint_url == status(own_stack)["s3_endpoint"] != first["s3_endpoint"]
    assert settings.kafka.bootstrap_servers == first["bootstrap_servers"]
    assert own_stack.config.read_bytes().endswith(b"# mine\r\n")
    assert settings.policy.file.read_text() == "# mine\n"
    assert settings.sealer.signing_key_file.read_text() == key
    assert [message.value() for message in deployment.consume()] == [b"kept"]
    kept = s3_client(settings.archive).get_object(Bucket=deployment.bucket, Key="kept")
    assert kept["Body"].read() == b"kept"


def test_a_failed_start_says_why_and_leaves_no_server(own_stack):
    with pytest.raises(UnavailableError, match=r"num\.io\.threads"):
        own_stack.up(broker_properties={"num.io.threads": "many"})
    assert [server.pid for server in own_stack.servers] == [None, None]


@pytest.mark.long
def test_three_brokers_outlive_the_loss_of_one(own_stack, make_deployment):
    own_stack.up(brokers=3)
    deployment = make_deployment(1, stack=own_stack)

    def partition():
        return deployment.admin.list_topics(timeout=60).topics[deployment.topics.events].partitions[0]

    wait_until(lambda: len(partition().isrs) == 3)
    deployment.produce(b"before")
    leader = own_stack.brokers[partition().leader - 1]
    leader.kill()
    deployment.produce(b"after")
    leader.start()
    wait_until(lambda: len(partition().isrs) == 3)
    assert [message.value() for message in deployment.consume()] == [b"before", b"after"]


def test_a_folder_without_a_stack(tmp_path):
    assert run_cli("stack", "down", "--dir", tmp_path).returncode == 0
    asked = run_cli("stack", "status", "--dir", tmp_path)
    assert asked.returncode == 2
    assert "stack up" in asked.stderr


def test_another_deployments_folder_is_left_alone(own_stack):
    own_stack.folder.mkdir()
    own_stack.config.write_text("# production\n")
    refused = run_cli("stack", "up", "--dir", own_stack.folder)
    assert refused.returncode == 2
    assert "another --dir" in refused.stderr
    assert own_stack.config.read_text() == "# production\n"
    assert not LocalStack(own_stack.folder).exists
