"""A role's Kafka ACLs and IAM policy for one deployment. It needs no server, and only the base install."""

import re
import shlex
from typing import Any

from sealtrail.errors import ConfigError, InvalidInputError
from sealtrail.provision.iam import Bucket, MskCluster, iam_policy
from sealtrail.provision.roles import ROLE_NAMES as ROLE_NAMES
from sealtrail.provision.roles import roles
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import ArchiveSettings, required
from sealtrail.settings.topics import Topics

_CLUSTER_ARN = re.compile(r"(arn:[a-z-]+:kafka:[a-z0-9-]+:[0-9]{12}):cluster/([\w-]+/[\w-]+)")
_KEY_ARN = re.compile(r"arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[\w-]+")
_AWS_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}  # by the start of a region's name


def acl_commands(deployment: Deployment, role_name: str, principal: str | None = None) -> list[str]:
    """Calls of Kafka's kafka-acls.sh. Each starts a JVM, so grants that can share a call do."""
    kafka = deployment.settings.kafka
    servers = required(kafka.bootstrap_servers, "kafka.bootstrap_servers")
    tool = ["kafka-acls.sh", "--bootstrap-server", servers, "--command-config", "admin.properties", "--add"]
    tool += ["--allow-principal", principal or f"User:{kafka.topic_prefix}-{role_name}"]
    calls: dict[tuple[str, str], list[str]] = {}
    for grant in roles(Topics(kafka.topic_prefix))[role_name].grants:
        pattern = "prefixed" if grant.prefixed else "literal"
        start = [*tool, "--operation", grant.operation, "--resource-pattern-type", pattern]
        calls.setdefault((grant.operation, pattern), start).extend([f"--{grant.resource}", grant.name])
    return list(map(shlex.join, calls.values()))


def iam_policy_of(
    deployment: Deployment, role_name: str, msk_cluster_arn: str | None = None
) -> dict[str, Any]:
    settings, cluster = deployment.settings, _cluster(msk_cluster_arn) if msk_cluster_arn else None
    role = roles(Topics(settings.kafka.topic_prefix))[role_name]
    if role.reads_archive:
        archive = settings.archive
        bucket = _bucket(archive, required(archive.bucket, "archive.bucket"))
        content_bucket = _bucket(archive, archive.content_bucket) if archive.content_bucket else None
        table_bucket = _bucket(archive, archive.table_bucket) if archive.table_bucket else None
        return iam_policy(role, bucket, _key_arn(archive), cluster, content_bucket, table_bucket)
    if cluster is None:
        raise InvalidInputError(
            "This role has no access to S3.", fix="It needs an IAM policy only with --msk-cluster."
        )
    return iam_policy(role, None, None, cluster)


def _bucket(archive: ArchiveSettings, bucket: str) -> Bucket:
    region = archive.region or ""
    partition = next((name for start, name in _AWS_PARTITIONS.items() if region.startswith(start)), "aws")
    arn = f"arn:{partition}:s3:::{bucket}"
    return Bucket(arn, archive.root)


def _key_arn(archive: ArchiveSettings) -> str | None:
    if not archive.kms_key_id or _KEY_ARN.fullmatch(archive.kms_key_id):
        return archive.kms_key_id
    if archive.endpoint_url:
        return None  # other stores use their keys on the caller's behalf
    raise ConfigError(
        "A policy cannot name a key by its alias or id.", fix="Set archive.kms_key_id to the key's ARN."
    )


def _cluster(arn: str) -> MskCluster:
    if not (match := _CLUSTER_ARN.fullmatch(arn.strip())):
        form = "arn:aws:kafka:REGION:ACCOUNT:cluster/NAME/ID"
        raise InvalidInputError("That names no MSK cluster.", fix=f"Give the cluster's ARN, {form}.")
    return MskCluster(*match.groups())
