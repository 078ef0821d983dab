"""Opens the deployment's own register of holds, whose newest acts are still only in Kafka."""

from functools import partial

from sealtrail.errors import SealtrailError
from sealtrail.holds import HoldRegister, register_of
from sealtrail.officers.acts import RecordedAct
from sealtrail.people.unsealed import unsealed_acts
from sealtrail.reader import Archive
from sealtrail.service.deployment import Deployment
from sealtrail.service.officers import known_officers, officers_of


def open_register(deployment: Deployment, archive: Archive, *, only_to_show: bool = False) -> HoldRegister:
    """With `only_to_show` it waits little for Kafka, and goes on even if the officers are not known."""
    kafka = (deployment.impatient() if only_to_show else deployment).settings.kafka
    can_ask = bool(kafka.bootstrap_servers)

    def unsealed(action: str) -> list[RecordedAct] | None:
        nonlocal can_ask
        try:
            return unsealed_acts(archive, kafka, action) if can_ask else None
        except SealtrailError as error:
            deployment.warn(f"A release counts here only once its act is sealed. {error}")
            can_ask = False
            return None

    officers = partial(known_officers if only_to_show else officers_of, deployment)
    return register_of(archive, officers, unsealed)
