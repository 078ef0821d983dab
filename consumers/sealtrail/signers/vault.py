"""A key in the transit engine of Vault or OpenBao: `hashivault://NAME` or `openbao://NAME`.

The server is named by the variables that its own command line reads, such as VAULT_ADDR or BAO_ADDR.
"""

import base64
import os
import re
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import SplitResult, quote

import msgspec
import urllib3
from urllib3.exceptions import HTTPError

from sealtrail.base.files import read_text
from sealtrail.base.hosts import is_loopback
from sealtrail.chain.keys import PARALLEL_SIGNATURES
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.http_client import parse_http_url
from sealtrail.signers.remote import TIMEOUT_SECONDS, parse_attributes

T = TypeVar("T")


class _Answer(msgspec.Struct, Generic[T]):
    data: T


class _Key(msgspec.Struct):
    type: str
    keys: dict[int, Any]  # by version; the form depends on the type


class _Signed(msgspec.Struct):
    signature: str  # vault:vVERSION:BASE64


class TransitKey:
    def __init__(self, uri: SplitResult) -> None:
        self._service, self._prefix = ("OpenBao", "BAO") if uri.scheme == "openbao" else ("Vault", "VAULT")
        options = parse_attributes(uri.query, "&", ("mount", "token-file"))
        self._name, self._token_file = uri.netloc, options.get("token-file")
        if uri.path.strip("/") or not re.fullmatch(r"[\w.-]+", self._name):
            raise ConfigError(
                f"The URI must name only the key, as in {uri.scheme}://sealer.",
                fix=f"Put the server in {self._prefix}_ADDR, and a path other than transit in ?mount=PATH.",
            )
        self._address, self._mount = self._server(), options.get("mount", "transit").strip("/")
        self._versions: dict[bytes, int] = {}
        self._pool = urllib3.PoolManager(
            maxsize=PARALLEL_SIGNATURES,
            ca_certs=self._variable("CACERT") or None,
            timeout=TIMEOUT_SECONDS,
            retries=False,  # nor does it follow a redirect, which would carry the token elsewhere
        )

    def public_keys(self) -> list[bytes]:
        key = self._ask("keys", _Answer[_Key]).data
        if key.type == "ed25519":
            newest_first = sorted(key.keys.items(), reverse=True)
            self._versions = {base64.b64decode(v.get("public_key", "")): n for n, v in newest_first}
        if {len(public_key) for public_key in self._versions} != {32}:
            raise ConfigError(
                f"The {self._service} key {self._name} is not a plain Ed25519 key.",
                fix="Make one with type=ed25519, and without derived=true.",
            )
        return list(self._versions)

    def sign(self, public_key: bytes, message: bytes) -> bytes:
        request = {"input": message, "key_version": self._versions[public_key]}
        signed = self._ask("sign", _Answer[_Signed], msgspec.json.encode(request)).data
        return base64.b64decode(signed.signature.rpartition(":")[2])

    def _ask(self, action: str, answer_type: type[T], body: bytes | None = None) -> T:
        path = f"{self._mount}/{action}/{self._name}"
        headers = {"X-Vault-Token": self._token(), "X-Vault-Namespace": self._variable("NAMESPACE")}
        try:
            answer = self._pool.request(
                "POST" if body else "GET", f"{self._address}/v1/{quote(path)}", body=body, headers=headers
            )
            if answer.status == 200:
                return msgspec.json.decode(answer.data, type=answer_type)
        except (HTTPError, msgspec.DecodeError) as error:
            raise UnavailableError(
                f"{self._service} at {self._address} gave no usable answer ({type(error).__name__}).",
                fix=f"Check that it runs, and {self._prefix}_ADDR and {self._prefix}_CACERT.",
            ) from None
        problem = f"{self._service} answered {answer.status} for {path}."
        if answer.status in (400, 403, 404):
            raise ConfigError(
                problem, fix="Check that the key exists, and that the token is valid and may use that path."
            )
        raise UnavailableError(problem, fix="Check that it is unsealed, and that this is its active node.")

    def _token(self) -> str:
        """The file is read for each request, because Vault's agent replaces the token in it."""
        file = self._token_file
        token = read_text(Path(file), "token file").strip() if file else self._variable("TOKEN")
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigError(
                f"There is no token for {self._service}.",
                fix=f"Set {self._prefix}_TOKEN, or add ?token-file=FILE to the URI and put only it there.",
            )
        return token

    def _server(self) -> str:
        url = parse_http_url(self._variable("ADDR"))
        if url is None or url.auth or (url.scheme == "http" and not is_loopback(url.host or "")):
            raise ConfigError(
                f"{self._prefix}_ADDR does not name a server.",
                fix="Set it like https://vault.example.com:8200. Plain http is accepted only on loopback.",
            )
        return url.url.rstrip("/")

    def _variable(self, name: str) -> str:
        return (os.environ.get(f"{self._prefix}_{name}") or os.environ.get(f"VAULT_{name}", "")).strip()
