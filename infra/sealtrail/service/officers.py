"""Who the deployment's officers are, and whether an actor is one of them."""

from contextlib import suppress

from sealtrail.base.times import now_ms
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.kafka import KafkaClient
from sealtrail.kafka.orders import OrdersLog
from sealtrail.officers import NO_OFFICERS, Officers, OfficersFile, shown
from sealtrail.officers.acts import NEED_OFFICER
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.settings.sections import Settings

ENABLE_ORDERS = "Run `sealtrail init`, and grant each role what `sealtrail permissions ROLE` prints."


class NotAnOfficerError(SealtrailError):
    """The act needs an officer's signature, and the actor cannot give one."""

    code = "not_an_officer"


def open_orders(settings: Settings, client: KafkaClient | None = None) -> OrdersLog:
    return OrdersLog(client or KafkaClient(settings.kafka), OfficersFile(settings.policy.file))


def officers_of(deployment: Deployment) -> Officers:
    """Those of the published policy, and until one is signed, those of this host's policy file."""
    settings = deployment.settings
    if not settings.kafka.bootstrap_servers:
        return OfficersFile(settings.policy.file)()
    orders = open_orders(settings, client := KafkaClient(settings.kafka))
    with client.wrap_errors("looking up the officers"):
        officers = orders.read().officers
    if settings.policy.follow and not orders.can_read(topic := client.topics.orders):
        raise ConfigError(
            f"The officers are not known, as the topic {topic} is missing or forbidden.",
            fix=ENABLE_ORDERS,
        )
    return officers


def known_officers(deployment: Deployment) -> Officers:
    """For showing who signed. It waits little, and then goes by this host's policy file alone."""
    try:
        return officers_of(deployment.impatient())
    except SealtrailError as error:
        deployment.warn(f"Names that are signed may show as claimed. {error}")
    with suppress(ConfigError):
        return OfficersFile(deployment.settings.policy.file)()
    return NO_OFFICERS


def shown_name(deployment: Deployment, actor: Actor) -> str:
    """As the acts of this actor show from now on."""
    now = now_ms()
    return shown(actor.name, bool(actor.signer) and _has_key_among(known_officers(deployment), actor, now))


def require_officer(deployment: Deployment, actor: Actor, action: str) -> None:
    """Refuses an act that nobody would heed. It is the readers' own checks that stop a forger."""
    if (officers := officers_of(deployment)).govern(now := now_ms()):
        require_key_among(officers, actor, f"This {NEED_OFFICER[action]} needs an officer's signature", now)


def require_key_among(officers: Officers, actor: Actor, need: str, time_ms: int) -> None:
    if actor.signer is None:
        raise NotAnOfficerError(
            f"{need}, so nothing was done.",
            fix="Give your key with --sign-with FILE, or set officer.signing_key_file.",
        )
    if not _has_key_among(officers, actor, time_ms):
        raise NotAnOfficerError(
            f"{need}, and the key that signs here is no officer's now. So nothing was done.",
            fix="Ask an officer, or have one add the key to [officers] in the policy.",
        )


def _has_key_among(officers: Officers, actor: Actor, time_ms: int) -> bool:
    listed = {key.raw for key in officers.keys_of(actor.name.strip(), time_ms)}
    return actor.signer is not None and actor.signer.public.raw in listed
