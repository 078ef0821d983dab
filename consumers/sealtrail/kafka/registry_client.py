"""The read-only part of a Schema Registry's REST API."""

from base64 import b64encode
from collections.abc import Iterator
from typing import TypeVar
from urllib.parse import quote

import msgspec
import urllib3
from urllib3 import exceptions

from sealtrail.base.hosts import is_loopback
from sealtrail.errors import ConfigError
from sealtrail.http_client import open_pool, parse_http_url, read_at_most
from sealtrail.settings.sections import RegistrySettings

MAX_ANSWER_BYTES = 16 << 20  # the names of 100,000 subjects fit
_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403
_ADVICE = {
    401: "check registry.username and the password",
    403: "let registry.username read it",
    **dict.fromkeys((*range(300, 400), 404), "check registry.url"),
}
T = TypeVar("T")


class RequestError(Exception):
    """Its text never quotes the registry's answer, which could echo a password."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status


class _Problem(msgspec.Struct):
    error_code: int


class _Schema(msgspec.Struct):
    schema: str


class _Version(_Schema):
    id: int


class RegistryClient:
    def __init__(self, settings: RegistrySettings) -> None:
        url = _url(settings.url or "")
        self.origin = f"{url.scheme}://{url.netloc}"
        self._root = self.origin + (url.path or "").rstrip("/")
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if credentials := _credentials(settings):
            if url.scheme == "http" and not is_loopback(url.host or ""):
                raise ConfigError(
                    "Plain http would show the password to all.", fix="Use https in registry.url."
                )
            headers["Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        self._pool = open_pool(settings.ca_file, settings.timeout_seconds, headers)

    def schema(self, number: int) -> str | None:
        """None only if the registry itself says that it has no such id."""
        found = self._get(f"schemas/ids/{number}", _Schema, _NO_SCHEMA)
        return found.schema if found else None

    def subjects(self) -> list[str]:
        # A subject that was soft-deleted keeps its ids, and producers may go on using them.
        return self._get("subjects?deleted=true", list[str]) or []

    def versions(self, subject: str, skipped: set[tuple[str, int]]) -> Iterator[tuple[int, int, str]]:
        """The version, id and text of each of a subject's schemas."""
        path = f"subjects/{quote(subject, safe='')}/versions"
        for version in self._get(f"{path}?deleted=true", list[int], _NO_SUBJECT) or []:
            if (subject, version) not in skipped and (
                found := self._get(f"{path}/{version}?deleted=true", _Version, _NO_SUBJECT, _NO_VERSION)
            ):
                yield version, found.id, found.schema

    def _get(self, path: str, answer: type[T], *absent: int) -> T | None:
        try:
            response = self._pool.request(
                "GET", f"{self._root}/{path}", redirect=False, preload_content=False
            )
            body = read_at_most(response, MAX_ANSWER_BYTES)
        except exceptions.SSLError:
            raise RequestError("TLS failed: check its certificate, or set registry.ca_file") from None
        except exceptions.HTTPError:
            raise RequestError("no connection, or no answer in time") from None
        status = response.status
        try:
            if status == 200:
                return msgspec.json.decode(body, type=answer)
            # A proxy, or a wrong path, says 404 too.
            if status == 404 and msgspec.json.decode(body, type=_Problem).error_code in absent:
                return None
        except (ValueError, RecursionError):
            if status == 200:
                raise RequestError("its answer is not a registry's: check registry.url") from None
        raise RequestError(": ".join(filter(None, (f"HTTP {status}", _ADVICE.get(status)))), status)


def _url(text: str) -> urllib3.util.Url:
    if (url := parse_http_url(text)) is None or url.query or "," in text:
        raise ConfigError(
            "registry.url is not valid.", fix="Give one URL, like https://registry.example.com:8081."
        )
    if url.auth:
        raise ConfigError("registry.url holds a user.", fix="Set registry.username and registry.password.")
    return url


def _credentials(settings: RegistrySettings) -> str | None:
    if bool(settings.username) != bool(settings.password):
        raise ConfigError(
            "The registry needs a user and a password, or neither.",
            fix="Set registry.username, and registry.password or SEALTRAIL_REGISTRY_PASSWORD.",
        )
    return f"{settings.username}:{settings.password}" if settings.password else None
