"""One POST to a notary, bounded in time and size."""

from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions

from sealtrail.archive.anchors import MAX_ATTESTATION_BYTES
from sealtrail.base.backoff import call_with_deadline
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.http_client import parse_http_url


class NotaryError(UnavailableError):
    """Its text is a clause that follows the notary's name. It never quotes the answer."""

    code = "notary"


class Answer(NamedTuple):
    status: int
    body: bytes


class Address:
    """A URL. A login in it is sent by basic authentication. The login and the query are never shown."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        if (parts := parse_http_url(url)) is None:
            raise ConfigError(
                "The URL of a time-stamp authority or a witness is not understood.",
                fix="Write it like https://HOST/PATH.",
            )
        self._parts, self._timeout_seconds = parts, timeout_seconds

    def __str__(self) -> str:
        return self._parts._replace(auth=None, query=None, fragment=None).url

    def post(self, body: bytes, content_type: str) -> Answer:
        try:
            # A socket's timeout alone would let an answer trickle in for ever.
            return call_with_deadline(partial(self._post, body, content_type), self._timeout_seconds)
        except exceptions.NewConnectionError:
            raise NotaryError("could not be reached") from None
        except exceptions.SSLError:
            raise NotaryError("failed TLS (name a private authority's file in SSL_CERT_FILE)") from None
        except (TimeoutError, exceptions.TimeoutError):
            raise NotaryError(f"gave no answer in {self._timeout_seconds:g} s") from None
        except exceptions.HTTPError:
            raise NotaryError("broke the connection") from None

    def _post(self, body: bytes, content_type: str) -> Answer:
        login = self._parts.auth and unquote(self._parts.auth)
        headers = {"Content-Type": content_type, **urllib3.make_headers(basic_auth=login or None)}
        with urllib3.PoolManager(timeout=self._timeout_seconds, retries=False) as pool:
            url = self._parts._replace(auth=None).url
            with pool.request("POST", url, body=body, headers=headers, preload_content=False) as response:
                content = response.read(MAX_ATTESTATION_BYTES + 1)
        if len(content) > MAX_ATTESTATION_BYTES:
            raise NotaryError("gave an answer that is too large")
        return Answer(response.status, content)
