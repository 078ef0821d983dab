from types import SimpleNamespace

import pytest

from sealtrail.base.partition import Partition
from sealtrail.forward import sender, splunk
from sealtrail.forward.destination import destination_of
from sealtrail.forward.outgoing import Place, alert_item, event_item
from sealtrail.settings.sections import ForwardSettings
from tests.detect.ocsf import valid_finding
from tests.forward.receivers import SECRET, Receiver, finding


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def post(receiver, monkeypatch):
    """Delivers alerts by name, and events, with no Kafka. Pauses only move its clock."""

    def deliver(*records, to="webhook", skip=(), patience=3000, **settings):
        settings = ForwardSettings(**{"to": to, "url": receiver.url, "secret": SECRET, **settings})
        places = (Place(Partition("t", 0), offset, 1_800_000_000_500) for offset in range(len(records)))
        items = [
            alert_item(finding(record), place) if isinstance(record, str) else event_item(record, place)
            for record, place in zip(records, places, strict=True)
        ]
        retrying = sender.RetryingSender(
            destination_of(settings),
            lambda notice: deliver.notices.append(valid_finding(notice[1])),
            lambda seconds: seconds and deliver.pauses.append(seconds),
            patience_seconds=patience,
            skipped_ids=skip,
        )
        for batch in retrying.deliver(items):
            deliver.settled += [item.place.offset for item in batch]

    deliver.notices, deliver.pauses, deliver.settled = [], [], []
    for module in (sender, splunk):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: sum(deliver.pauses)))
    return deliver
