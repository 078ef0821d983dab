"""A stack with TLS, logins, ACLs and a KMS key, on which each role has just what `permissions` prints."""

import argparse
import base64
import copy
import json
import secrets
import shlex

import pytest
from botocore.exceptions import ClientError
from click.testing import CliRunner
from confluent_kafka import admin as kafka
from minio import MinioAdmin
from minio.credentials import StaticProvider

from sealtrail.cli.main import main
from sealtrail.provision.roles import ROLE_NAMES, roles
from sealtrail.settings.load import load_settings
from sealtrail.stack.state import free_port
from tests.security.certificates import Authority
from tests.support.commands import run_cli
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

KMS_KEY = "archive-key"
PREFIX = "fleet/a"
READERS = {"sealer", "auditor", "analyst", "hold-officer", "exciser", "table-writer", "operator"}
_OPERATIONS = {
    "Read": kafka.AclOperation.READ,
    "Write": kafka.AclOperation.WRITE,
    "Describe": kafka.AclOperation.DESCRIBE,
    "DescribeConfigs": kafka.AclOperation.DESCRIBE_CONFIGS,
}
_RESOURCES = {
    "topic": kafka.ResourceType.TOPIC,
    "group": kafka.ResourceType.GROUP,
    "transactional-id": kafka.ResourceType.TRANSACTIONAL_ID,
}


class Secured:
    """`root` is the administrator, who comes in by the stack's own plaintext listener."""

    def __init__(self, stack, folder):
        self.folder = folder
        self.authority = Authority(folder, "authority")
        sasl_port = free_port([])
        self.sasl_servers = f"127.0.0.1:{sasl_port}"
        self.mutual_servers = f"127.0.0.1:{free_port([sasl_port])}"
        key = base64.b64encode(secrets.token_bytes(32)).decode()
        stack.up(
            broker_properties=self._broker(), store_variables={"MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{key}"}
        )
        self._deploy(Deployment(stack, folder, partitions=2))

    def released(self, folder):
        """Another deployment on these servers, whose topics and ACLs lack the optional topics."""
        other = copy.copy(self)
        other.folder = folder
        root = Deployment(self.root.stack, folder, partitions=1, optional_topics=False)
        other._deploy(root, root.topics.optional)
        return other

    def _deploy(self, root, unnamed=()):
        self.root = root
        self.topics = self.root.topics
        self.passwords = {role: secrets.token_hex(16) for role in ROLE_NAMES}
        for role in ROLE_NAMES:
            self._write_settings(role)
        self._add_kafka_users()
        self.grant(ROLE_NAMES, unnamed)
        self.add_store_users()

    def user(self, role):
        return f"{self.topics.prefix}-{role}"

    def config(self, role):
        return self.folder / f"{role}.toml"

    def settings(self, role):
        return load_settings(self.config(role))

    def run(self, role, *args, **options):
        return run_cli("--config", self.config(role), *args, cwd=self.folder, **options)

    def call(self, role, *args):
        """Run a command that must succeed in this process, and return what it printed."""
        result = CliRunner().invoke(main, ["--config", str(self.config(role)), *map(str, args)])
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    def _broker(self):
        listeners = f"SASL_SSL://{self.sasl_servers},SSL://{self.mutual_servers}"
        modules = "org.apache.kafka.common.security"
        return {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.authority.issue("broker")),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority.file),
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                f"{modules}.scram.ScramLoginModule required;"
            ),
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="b";'
            ),
            "connections.max.reauth.ms": "3600000",  # a session then ends with its token
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def _write_settings(self, role):
        (self.folder / f"{role}.password").write_text(self.passwords[role] + "\n")
        self.config(role).write_text(f"""
            [kafka]
            bootstrap_servers = "{self.sasl_servers}"
            topic_prefix = "{self.topics.prefix}"
            timeout_seconds = 60

            [kafka.client]
            "security.protocol" = "SASL_SSL"
            "ssl.ca.location" = "{self.authority.file}"
            "sasl.mechanism" = "SCRAM-SHA-512"
            "sasl.username" = "{self.user(role)}"
            "sasl.password" = {{ file = "{role}.password" }}

            [archive]
            bucket = "{self.root.bucket}"
            prefix = "{PREFIX}"
            endpoint_url = "{self.root.settings.archive.endpoint_url}"
            region = "us-east-1"
            access_key = "{self.user(role)}"
            secret_key = {{ file = "{role}.password" }}
            kms_key_id = "{KMS_KEY}"
            retain_days = 1
            public_key_file = "sealer.pub"

            [sealer]
            signing_key_file = "sealer.key"
            spool_dir = "sealer-spool"
            apply_holds = false

            [privacy]
            key_file = "privacy.key"

            [policy]
            file = "policy.toml"
        """)

    def _add_kafka_users(self):
        admin = self.root.admin
        scram = kafka.ScramCredentialInfo(kafka.ScramMechanism.SCRAM_SHA_512, 4096)
        users = [
            kafka.UserScramCredentialUpsertion(self.user(role), scram, password.encode())
            for role, password in self.passwords.items()
        ]
        for answer in admin.alter_user_scram_credentials(users).values():
            answer.result()

    def grant(self, role_names, unnamed=()):
        """Apply the ACLs that `permissions` prints, but for those of the `unnamed` topics."""
        admin = self.root.admin
        lines = [line for role in role_names for line in self.call(role, "permissions", role).splitlines()]
        bindings = {binding for line in lines for binding in _bindings(line) if binding.name not in unnamed}
        for answer in admin.create_acls(list(bindings)).values():
            answer.result()
        every = kafka.AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")
        wait_until(lambda: bindings <= set(admin.describe_acls(every).result()))

    def add_store_users(self):
        archive = self.root.settings.archive
        admin = MinioAdmin(
            endpoint=archive.endpoint_url.removeprefix("http://"),
            credentials=StaticProvider(archive.access_key, archive.secret_key),
            secure=False,
        )
        for name, role in roles(self.topics).items():
            if role.reads_archive:
                user = self.user(name)
                admin.user_add(user, self.passwords[name])
                admin.policy_add(user, policy=json.loads(self.call(name, "permissions", name, "--iam")))
                admin.policy_set(user, user=user)


def succeeded(result):
    assert result.returncode == 0, result.stderr
    assert "uthoriz" not in result.stderr
    return result.stdout


def denied(send, **request):
    with pytest.raises(ClientError, match="AccessDenied"):
        send(**request)


def _bindings(line):
    """What kafka-acls.sh makes of a line. The broker's jars do not include that tool."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--add", action="store_true", required=True)
    for flag in (
        "bootstrap-server",
        "command-config",
        "allow-principal",
        "operation",
        "resource-pattern-type",
    ):
        parser.add_argument(f"--{flag}", required=True)
    for flag in _RESOURCES:
        parser.add_argument(f"--{flag}", dest=flag, action="append", default=[])
    asked = parser.parse_args(shlex.split(line)[1:])
    pattern, operation = asked.resource_pattern_type.upper(), _OPERATIONS[asked.operation]
    return [
        kafka.AclBinding(resource, name, pattern, asked.allow_principal, "*", operation, "ALLOW")
        for flag, resource in _RESOURCES.items()
        for name in getattr(asked, flag)
    ]
