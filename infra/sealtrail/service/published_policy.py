"""Publishes a policy for the fleet, and reads the one that is published."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sealtrail.errors import ConfigError
from sealtrail.kafka import KafkaClient
from sealtrail.kafka.orders import OrdersLog
from sealtrail.orders.format import PublishedPolicy
from sealtrail.policy.lint import lint_policy
from sealtrail.policy.model import Policy
from sealtrail.policy.sources import Check, PolicyFile, PolicySource, PublishedSource, no_policy
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.orders import checked_name, publish_order, read_orders
from sealtrail.service.policy import refuse_secrets

PUBLISH_ACTION = "policy_published"


class Publication(msgspec.Struct):
    sha256: str
    replaces: str | None  # the same as `sha256` if that was published already, and nothing was done
    warnings: list[str]


def publish_policy(deployment: Deployment, actor: Actor, path: Path, reason: str = "") -> Publication:
    """Raises ConfigError, and publishes nothing, for a policy that `check_policy` refuses."""
    policy = PolicyFile(path, refuse_secrets).load(patient=True)
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("publishing the policy"):
        before = read_orders(deployment, client).policy
        replaces = before.sha256 if before else None
        if replaces != policy.sha256:
            order = PublishedPolicy(policy.sha256, policy.text, checked_name("name", actor.name), replaces)
            details = msgspec.to_builtins(order)
            record_act(deployment, actor, PUBLISH_ACTION, reason, details, exact_details=True)
            publish_order(client, order)
    return Publication(policy.sha256, replaces, [*lint_policy(policy), *_depends_on_host(policy)])


def policy_source(
    deployment: Deployment, file: Path | None = None, check: Check = lambda _: None
) -> PolicySource:
    """The `file` that a command was given, else what the settings say. Reading may raise UnavailableError."""
    settings = deployment.settings
    if file is None and settings.policy.follow:
        client = KafkaClient(settings.kafka)
        orders = OrdersLog(client)

        def newest_text() -> str:
            with client.wrap_errors("reading the published policy"):
                published = orders.read().policy
            if published:
                return published.text
            if orders.can_read(client.topics.orders):
                raise no_policy()
            raise no_policy(
                f"the topic {client.topics.orders} is missing or forbidden",
                "Run `sealtrail init`, and grant each role what `sealtrail permissions ROLE` prints.",
            )

        return PublishedSource(newest_text, check)
    if (file := file or settings.policy.file) is None:
        raise ConfigError(
            "There is no policy.", fix="Pass --policy FILE, or set `file` under [policy] in sealtrail.toml."
        )
    return PolicyFile(file, check)


def _depends_on_host(policy: Policy) -> Iterator[str]:
    for role, limits in policy.guard.limits.items():
        if limits.workspace and not limits.workspace.startswith(("/", "~")):
            yield (
                f"The workspace of the role {role} is relative. Each host resolves it from the folder of its "
                "own policy.file, and a host without that setting allows the role no path."
            )
    if tomllib.loads(policy.text).get("privacy"):
        yield "Recorders take [privacy] from their own policy.file, and not from the published policy."
