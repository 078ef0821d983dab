"""Turns the settings into a destination, or says what is wrong with them."""

from dataclasses import dataclass, field

from urllib3.util import Url

from sealtrail.base.hosts import is_loopback
from sealtrail.errors import ConfigError
from sealtrail.forward.exporter import Exporter
from sealtrail.forward.otlp import Otlp
from sealtrail.forward.slack import Slack
from sealtrail.forward.splunk import Splunk
from sealtrail.forward.webhook import Webhook
from sealtrail.http_client import parse_http_url
from sealtrail.ocsf.alert import stable_uid
from sealtrail.settings.sections import ForwardSettings

EXPORTERS: dict[str, type[Exporter]] = {"webhook": Webhook, "splunk": Splunk, "otlp": Otlp, "slack": Slack}


@dataclass(frozen=True)
class Destination:
    name: str
    origin: str  # all of the URL that is ever shown: a path or a query can be a secret
    settings: ForwardSettings
    _exporter: type[Exporter]
    _url: Url = field(repr=False)
    _secret: str = field(repr=False)

    def connect(self) -> Exporter:
        return self._exporter(self._url, self._secret, self.settings)


def destination_of(settings: ForwardSettings) -> Destination:
    protocol = (settings.to or "").strip().lower()
    secret = (settings.secret or "").strip()
    # Whoever has a Slack webhook's URL can post with it, so it may be given as the secret.
    address = settings.url or (secret if protocol == "slack" else "")
    if protocol not in EXPORTERS or not address:
        raise ConfigError(
            f"Say where to forward: pass --to ({', '.join(EXPORTERS)}) and --url, or set `to` and `url` "
            "under [forward] in sealtrail.toml."
        )
    url = _url(address, settings.allow_plaintext)
    if protocol == "slack" and settings.events:
        raise ConfigError("Slack takes no events.", fix="Pass --no-events.")
    if not (settings.alerts or settings.events or settings.approvals):
        raise ConfigError("There is nothing to forward.", fix="Pass --alerts, --events or --approvals.")
    if not secret and protocol not in ("otlp", "slack"):
        raise ConfigError(
            f"Forwarding to {protocol} needs a secret.",
            fix="Put it in SEALTRAIL_FORWARD_SECRET, or in a file that --secret-file names.",
        )
    # Two destinations under one name would each get a part of the records, so the default differs by URL,
    # and by filters.
    filters = (*sorted(settings.rules), *filter(None, [settings.min_severity]))
    name = settings.name or f"{protocol}-{stable_uid(url.url, *filters)[:8]}"
    return Destination(name, f"{url.scheme}://{url.netloc}", settings, EXPORTERS[protocol], url, secret)


def _url(text: str, allow_plaintext: bool) -> Url:
    if (url := parse_http_url(text)) is None:
        raise ConfigError(
            "The URL to forward to is not valid.", fix="Write it like https://siem.example.com:8088."
        )
    if url.auth:
        raise ConfigError(
            "The URL holds a user or password.", fix="Take it out, and give the secret on its own."
        )
    if url.scheme == "http" and not (allow_plaintext or is_loopback(url.host or "")):
        raise ConfigError(
            "Plain http would show alerts and secrets to the network.",
            fix="Use https, or on a network that you trust set forward.allow_plaintext = true.",
        )
    return url
