"""What the clients of forwarding destinations, a Schema Registry, notaries and Vault share."""

import ssl
from collections.abc import Mapping
from pathlib import Path

from urllib3 import BaseHTTPResponse, PoolManager
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from sealtrail.errors import ConfigError


def parse_http_url(text: str) -> Url | None:
    """None unless it is http or https, and names a host."""
    try:
        url = parse_url(text.strip())
    except LocationParseError:
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def open_pool(
    ca_file: Path | None, timeout_seconds: float, headers: Mapping[str, str] | None = None
) -> PoolManager:
    """It never retries. Without `ca_file`, it trusts the system's authorities."""
    try:
        trust = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise ConfigError(f"Cannot read PEM certificates from {ca_file}.", fix="Check it.") from None
    return PoolManager(headers=headers, ssl_context=trust, timeout=timeout_seconds, retries=False)


def read_at_most(response: BaseHTTPResponse, max_bytes: int) -> bytes:
    """Also gives back the connection, and closes it if more of the body may follow."""
    body = response.read(max_bytes)
    if len(body) == max_bytes:
        response.close()
    response.release_conn()
    return body
