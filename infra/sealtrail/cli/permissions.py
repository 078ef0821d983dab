import json
import re
import shlex

import click

from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import say
from sealtrail.errors import ConfigError
from sealtrail.provision.acls import acl_arguments
from sealtrail.provision.iam import Bucket, MskCluster, iam_policy
from sealtrail.provision.roles import ROLE_NAMES, Role, roles
from sealtrail.settings.sections import ArchiveSettings, required
from sealtrail.settings.topics import Topics

_CLUSTER_ARN = re.compile(r"(arn:[a-z-]+:kafka:[a-z0-9-]+:[0-9]{12}):cluster/([\w-]+/[\w-]+)")
_KEY_ARN = re.compile(r"arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[\w-]+")
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}


@click.command("permissions")
@config_option
@click.argument("name", metavar="ROLE", type=click.Choice(ROLE_NAMES, case_sensitive=False))
@click.option("--iam", is_flag=True, help="Print the IAM policy instead.")
@click.option("--principal", help="Whom the ACLs allow. Default: User:PREFIX-ROLE.")
@click.option("--msk-cluster", metavar="ARN", help="With --iam: add the rights on this MSK cluster.")
def command(name: str, iam: bool, principal: str | None, msk_cluster: str | None) -> None:
    """Print the commands that give a role its Kafka ACLs, or its IAM policy. It changes nothing.

    ROLE is agent, gateway, sealer, detector, forwarder, event-forwarder, auditor, hold-officer or operator.
    """
    if principal if iam else msk_cluster:
        raise click.UsageError("--msk-cluster goes with --iam, and --principal without it.")
    if principal and ":" not in principal:
        raise click.BadParameter("Give its type too, as in User:NAME.", param_hint="--principal")
    settings = current_settings()
    prefix = settings.kafka.topic_prefix
    role = roles(Topics(prefix))[name]
    if iam:
        _print_policy(role, settings.archive, _cluster(msk_cluster) if msk_cluster else None)
        return
    servers = required(settings.kafka.bootstrap_servers, "kafka.bootstrap_servers")
    tool = ["kafka-acls.sh", "--bootstrap-server", servers, "--command-config", "admin.properties"]
    for arguments in acl_arguments(role.grants, principal or f"User:{prefix}-{name}"):
        say(shlex.join([*tool, *arguments]))


def _print_policy(role: Role, archive: ArchiveSettings, cluster: MskCluster | None) -> None:
    if role.reads_archive:
        policy = iam_policy(role, _bucket(archive), _key_arn(archive), cluster)
    elif cluster:
        policy = iam_policy(role, None, None, cluster)
    else:
        raise ConfigError("This role has no access to S3. It needs an IAM policy only with --msk-cluster.")
    click.echo(json.dumps(policy, indent=2))


def _bucket(archive: ArchiveSettings) -> Bucket:
    region = archive.region or ""
    partition = next((name for start, name in _PARTITIONS.items() if region.startswith(start)), "aws")
    arn = f"arn:{partition}:s3:::{required(archive.bucket, 'archive.bucket')}"
    return Bucket(arn, f"{archive.prefix.strip('/')}/".lstrip("/"))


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
        raise click.BadParameter(f"Give the cluster's ARN, {form}.", param_hint="--msk-cluster")
    return MskCluster(*match.groups())
