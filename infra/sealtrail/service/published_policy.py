"""Publishes a policy for the fleet, and reads the one that is published."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sealtrail.base.times import now_ms
from sealtrail.errors import ConfigError
from sealtrail.kafka import KafkaClient
from sealtrail.officers.acts import POLICY_PUBLISHED
from sealtrail.orders.format import PublishedPolicy
from sealtrail.policy.lint import lint_policy
from sealtrail.policy.model import Policy
from sealtrail.policy.sources import Check, PolicyFile, PolicySource, PublishedSource, no_policy
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.officers import ENABLE_ORDERS, open_orders, require_key_among
from sealtrail.service.orders import checked_name, publish_order, read_orders, signed_order
from sealtrail.service.policy import refuse_secrets


class Publication(msgspec.Struct):
    sha256: str
    replaces: str | None  # the same as `sha256` if that was published already, and nothing was done
    warnings: list[str]


def publish_policy(deployment: Deployment, actor: Actor, path: Path, reason: str = "") -> Publication:
    """Raises ConfigError, and publishes nothing, for a policy that `check_policy` refuses."""
    policy = PolicyFile(path, refuse_secrets).load(patient=True)
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("publishing the policy"):
        book, now = read_orders(deployment, client), now_ms()
        replaces = book.policy.sha256 if book.policy else None
        if replaces != policy.sha256:
            # Asking this of the first policy to name officers keeps a wrong key from locking everybody out.
            if officers := book.officers or policy.officers:
                require_key_among(officers, actor, "This policy needs an officer's signature", now)
            by, issued_ms = checked_name("name", actor.name), max(now, book.issued_ms + 1)
            order = PublishedPolicy(policy.sha256, policy.text, by, replaces, issued_ms)
            signed = signed_order(client, actor, order) if officers else order
            details = msgspec.to_builtins(order)
            record_act(deployment, actor.named(by), POLICY_PUBLISHED, reason, details, exact_details=True)
            publish_order(client, signed)
    return Publication(policy.sha256, replaces, [*lint_policy(policy), *_depends_on_host(policy)])


def policy_source(
    deployment: Deployment, file: Path | None = None, check: Check = lambda _: None
) -> PolicySource:
    """The `file` that a command was given, else what the settings say. Reading may raise UnavailableError."""
    settings = deployment.settings
    if file is None and settings.policy.follow:
        client = KafkaClient(settings.kafka)
        orders = open_orders(settings, client)

        def newest_text() -> str:
            with client.wrap_errors("reading the published policy"):
                published = orders.read().policy
            if published:
                return published.text
            if orders.can_read(client.topics.orders):
                raise no_policy()
            raise no_policy(
                f"the topic {client.topics.orders} is missing or forbidden",
                ENABLE_ORDERS,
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
