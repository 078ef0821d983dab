"""What the protocols share: one POST, and what its answer means."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

import urllib3
from urllib3 import exceptions

from sealtrail.errors import ConfigError
from sealtrail.forward.outgoing import Outgoing
from sealtrail.http_client import open_pool, read_at_most
from sealtrail.settings.sections import ForwardSettings

MAX_ANSWER_BYTES = 64 << 10
MAX_RETRY_AFTER_SECONDS = 3600
_ABOUT_THE_CONTENT = (400, 413, 422)
_ADVICE = {
    401: "check the secret",
    403: "check the secret",
    404: "check the URL",
    405: "check the URL",
    **dict.fromkeys(range(300, 400), "redirects are not followed, so give the final URL"),
}

Pause = Callable[[float], None]


class NotAcceptedError(Exception):
    """Its text never quotes the receiver's answer, which could echo a secret or an event."""

    def __init__(self, cause: str, *, status: int = 0, retry_after: float = 0, refused: bool = False) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = retry_after
        self.refused = refused  # the receiver seems to object to the records, and is not just down


class Answer(NamedTuple):
    status: int
    headers: urllib3.HTTPHeaderDict
    body: bytes

    def check(self) -> None:
        if not 200 <= self.status < 300:
            raise self.failure(_ADVICE.get(self.status, ""), refused=self.status in _ABOUT_THE_CONTENT)

    def failure(self, detail: str, *, refused: bool = False) -> NotAcceptedError:
        seconds = 0.0
        with suppress(exceptions.InvalidHeader, ValueError, OverflowError):
            seconds = urllib3.Retry().parse_retry_after(self.headers.get("Retry-After", "0"))
        return NotAcceptedError(
            f"HTTP {self.status}: {detail}" if detail else f"HTTP {self.status}",
            status=self.status,
            retry_after=min(seconds, MAX_RETRY_AFTER_SECONDS),
            refused=refused,
        )


class Exporter(ABC):
    max_items = 500  # in a request
    default_path = "/"

    def __init__(self, url: urllib3.util.Url, secret: str, settings: ForwardSettings) -> None:
        self._url = url if url.path not in (None, "/") else url._replace(path=self.default_path)
        self._settings = settings
        self._pool = open_pool(settings.ca_file, settings.timeout_seconds)
        self._user_agent = f"sealtrail/{version('sealtrail')}"

    def wants(self, item: Outgoing) -> bool:
        return True

    @abstractmethod
    def send(self, items: Sequence[Outgoing], pause: Pause) -> int:
        """Return how many the receiver took and then rejected, or raise NotAcceptedError."""

    def _post(self, body: bytes, headers: Mapping[str, str], path: str | None = None) -> Answer:
        url = self._url._replace(path=path or self._url.path).url
        headers = {"User-Agent": self._user_agent, "Content-Type": "application/json", **headers}
        try:
            response = self._pool.request(
                "POST", url, body=body, headers=headers, redirect=False, preload_content=False
            )
            content = read_at_most(response, MAX_ANSWER_BYTES)
        except exceptions.HTTPError as error:
            raise NotAcceptedError(_cause(error)) from None
        return Answer(response.status, response.headers, content)


def header_value(secret: str) -> str:
    if not (secret.isascii() and secret.isprintable()):
        raise ConfigError("The secret must be one line of ASCII.", fix="Check its file or variable.")
    return secret


def _cause(error: exceptions.HTTPError) -> str:
    if isinstance(error, exceptions.NameResolutionError):
        return "its name is not known"
    if isinstance(error, exceptions.NewConnectionError):
        return "no connection"
    if isinstance(error, exceptions.SSLError):
        return "TLS failed: check its certificate, or name its authority in forward.ca_file"
    return "no answer in time" if isinstance(error, exceptions.TimeoutError) else "the connection broke"
