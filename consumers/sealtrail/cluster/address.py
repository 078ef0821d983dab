"""Checks a scheduler's address before anything is sent to it."""

from urllib.parse import urlsplit

from sealtrail.base.hosts import is_loopback, url_of
from sealtrail.errors import ConfigError

DEFAULT_PORT = 8786


def scheduler_address(text: str, *, allow_plaintext: bool) -> str:
    """Takes an address as Dask prints it, or a bare HOST[:PORT]."""
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"tcp://{text}")
        host, port = url.hostname, url.port or DEFAULT_PORT
    except ValueError:
        host = None
    if not host or url.scheme not in ("tcp", "tls") or "@" in url.netloc or url.path.strip("/"):
        raise ConfigError(
            "--dask does not name a scheduler.",
            fix="Give the address that `dask scheduler` prints, such as tls://HOST:8786, not its dashboard.",
        )
    if url.scheme == "tcp" and not (allow_plaintext or is_loopback(host)):
        raise ConfigError(
            "Over tcp://, anybody on the network could answer in a worker's place.",
            fix="Use tls://, or set dask.allow_plaintext if something else protects that network.",
        )
    return url_of(url.scheme, host, port)
