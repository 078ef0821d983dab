"""Decides which alerts a destination gets: those that pass its filters, and that no silence covers."""

import logging
import time

import msgspec

from sealtrail.alerts.filters import AlertFilter
from sealtrail.alerts.history import ActHistory
from sealtrail.base.times import now_ms
from sealtrail.errors import SealtrailError
from sealtrail.forward.outgoing import Outgoing
from sealtrail.kafka import KafkaClient
from sealtrail.ocsf import Alert
from sealtrail.settings.sections import ForwardSettings, KafkaSettings

REFRESH_SECONDS = 1
RETRY_SECONDS = 10

log = logging.getLogger(__name__)


class Gate:
    """If it cannot read the silences, it goes by those that it knows: a missed page is the worse failure."""

    def __init__(self, kafka: KafkaSettings, settings: ForwardSettings, group: str) -> None:
        self._wanted = AlertFilter(settings.rules, min_severity=settings.min_severity)
        self._client = KafkaClient(kafka)
        self._acts = ActHistory(self._client, group, silences_only=True)
        self._tried_at = 0.0
        self._failing = False

    def admits(self, item: Outgoing) -> bool:
        alert = msgspec.convert(item.fields, Alert)
        if alert not in self._wanted:
            return False
        if time.monotonic() - self._tried_at > REFRESH_SECONDS:
            self.refresh()
        return self._acts.ledger.silences.covering(alert, now_ms(), item.place.time_ms) is None

    def refresh(self) -> None:
        if self._failing and time.monotonic() - self._tried_at < RETRY_SECONDS:
            return
        try:
            self._acts.refresh()
        except SealtrailError as error:
            if not self._failing:
                log.warning(
                    "Forwarding goes on, but without new silences, since %s cannot be read. To turn silences "
                    "on, grant this login what `sealtrail permissions forwarder` prints. %s",
                    self._client.topics.control,
                    error.problem,
                )
            self._failing = True
        else:
            if self._failing:
                log.info("Silences are followed now.")
            self._failing = False
        self._tried_at = time.monotonic()
