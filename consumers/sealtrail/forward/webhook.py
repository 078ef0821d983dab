"""Standard Webhooks, with symmetric (v1) signatures."""

import base64
import hmac
import time
from collections.abc import Sequence

import msgspec
from urllib3.util import Url

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.errors import ConfigError
from sealtrail.forward.exporter import Exporter, Pause
from sealtrail.forward.outgoing import Outgoing
from sealtrail.settings.sections import ForwardSettings

_KEY_BYTES = range(24, 65)
_GONE = 410


class Webhook(Exporter):
    max_items = 1

    def __init__(self, url: Url, secret: str, settings: ForwardSettings) -> None:
        super().__init__(url, secret, settings)
        self._keys = [_key(word) for word in secret.split()]  # several while one is being replaced

    def send(self, items: Sequence[Outgoing], pause: Pause) -> int:
        (item,) = items
        happened = format_ns(item.time_ms * NS_PER_MS)
        body = msgspec.json.encode({"type": item.type, "timestamp": happened, "data": msgspec.Raw(item.json)})
        now = str(int(time.time()))
        digests = (hmac.digest(key, f"{item.id}.{now}.".encode() + body, "sha256") for key in self._keys)
        signatures = " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests)
        headers = {"webhook-id": item.id, "webhook-timestamp": now, "webhook-signature": signatures}
        answer = self._post(body, headers)
        if answer.status == _GONE:
            raise ConfigError(
                "The webhook answered 410 Gone: it wants no more.",
                fix="Give another URL, with the same --name to go on from here.",
            )
        answer.check()
        return 0


def _key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) not in _KEY_BYTES:
        raise ConfigError(
            "A webhook's secret is whsec_ and then 24 to 64 bytes in base64. Make one with: "
            'echo "whsec_$(openssl rand -base64 32)"'
        )
    return key
