"""Splunk's HTTP Event Collector, with indexer acknowledgement where the token has it."""

import time
import uuid
from collections.abc import Sequence

import msgspec
from urllib3.util import Url

from sealtrail.base.backoff import Backoff
from sealtrail.forward.exporter import Answer, Exporter, NotAcceptedError, Pause, header_value
from sealtrail.forward.outgoing import Outgoing
from sealtrail.settings.sections import ForwardSettings

ACK_SECONDS = 120
_COLLECTOR = "/services/collector"
_BAD_EVENT_CODES = (6, 12, 13, 15)  # HTTP 400 has other codes too, which are about settings
_INCORRECT_INDEX = 7


class _Reply(msgspec.Struct):
    code: int | None = None
    ack_id: int | None = msgspec.field(default=None, name="ackId")
    acks: dict[int, bool] = {}


class Splunk(Exporter):
    default_path = f"{_COLLECTOR}/event"

    def __init__(self, url: Url, secret: str, settings: ForwardSettings) -> None:
        super().__init__(url, secret, settings)
        token = header_value(secret).removeprefix("Splunk ")
        self._headers = {"Authorization": f"Splunk {token}", "X-Splunk-Request-Channel": str(uuid.uuid4())}

    def send(self, items: Sequence[Outgoing], pause: Pause) -> int:
        answer = self._post(b"\n".join(map(self._envelope, items)), self._headers)
        reply = _reply(answer)
        if answer.status == 400 and reply.code is not None:
            advice = ", so check forward.splunk_index" if reply.code == _INCORRECT_INDEX else ""
            raise answer.failure(
                f"Splunk's code {reply.code}{advice}", refused=reply.code in _BAD_EVENT_CODES
            )
        answer.check()
        if reply.code != 0:
            raise answer.failure("not an event collector's answer, so check the URL")
        if reply.ack_id is not None:
            self._await_indexing(reply.ack_id, pause)
        return 0

    def _envelope(self, item: Outgoing) -> bytes:
        envelope = {
            "time": item.time_ms / 1000,
            "source": item.place.partition.topic,
            "sourcetype": f"sealtrail:{item.type.partition('.')[0]}",
            "event": msgspec.Raw(item.json),
            "fields": {"delivery_id": item.id},
        }
        index = self._settings.splunk_index
        return msgspec.json.encode({**envelope, "index": index} if index else envelope)

    def _await_indexing(self, ack_id: int, pause: Pause) -> None:
        path = f"{(self._url.path or '').partition(_COLLECTOR)[0]}{_COLLECTOR}/ack"
        deadline, backoff = time.monotonic() + ACK_SECONDS, Backoff(first_seconds=0.1, longest_seconds=5)
        while time.monotonic() < deadline:
            answer = self._post(msgspec.json.encode({"acks": [ack_id]}), self._headers, path)
            if answer.status != 200:
                raise answer.failure("asking whether it has indexed the batch")
            if _reply(answer).acks.get(ack_id):
                return
            pause(backoff.next_pause())
        raise NotAcceptedError(f"not indexed within {ACK_SECONDS} s")


def _reply(answer: Answer) -> _Reply:
    try:
        return msgspec.json.decode(answer.body, type=_Reply)
    except (ValueError, RecursionError):
        return _Reply()
