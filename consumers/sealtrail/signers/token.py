"""A key in a PKCS#11 token, such as an HSM, named by an RFC 7512 URI:

pkcs11:token=LABEL;object=LABEL?module-path=FILE&pin-source=FILE
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote_to_bytes

import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass, exceptions

from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.signers.remote import parse_attributes

_OF_THE_TOKEN = ("token", "serial", "manufacturer", "model")
_OF_THE_KEY = ("object", "id", "type")
_WRONG_PIN = (exceptions.PinIncorrect, exceptions.PinLenRange, exceptions.PinLocked, exceptions.PinExpired)
_NOT_FOUND = (exceptions.NoSuchToken, exceptions.NoSuchKey)
_AMBIGUOUS = (exceptions.MultipleTokensReturned, exceptions.MultipleObjectsReturned)


class TokenKey:
    """It has one session, in which threads take turns, and opens another after any failure."""

    def __init__(self, uri: SplitResult) -> None:
        path = parse_attributes(uri.path, ";", _OF_THE_TOKEN + _OF_THE_KEY)
        query = parse_attributes(uri.query, "&", ("module-path", "pin-source", "pin-value"))
        if not (path.keys() & {"token", "serial"} and path.keys() & {"object", "id"}) or len(query) < 2:
            raise ConfigError(
                "The pkcs11: URI must name the token, the key, the module and the PIN.",
                fix="Write pkcs11:token=LABEL;object=LABEL?module-path=FILE&pin-source=FILE.",
            )
        serial = path["serial"].encode() if "serial" in path else None
        self._token = {"token_label": path.get("token"), "token_serial": serial}
        self._key = {"label": path.get("object"), "id": _binary_id(uri.path), "key_type": KeyType.EC_EDWARDS}
        self._query = query
        self._refused_pin: str | None = None
        self._session: Any = None
        self._private: Any = None
        self._lock = threading.Lock()
        try:
            self._module = pkcs11.lib(query.get("module-path", ""))
        except RuntimeError:
            raise ConfigError(
                "The PKCS#11 module cannot be loaded.",
                fix="Check module-path, and the module's own settings.",
            ) from None

    def public_keys(self) -> list[bytes]:
        with self._open_session() as session:
            point = session.get_key(ObjectClass.PUBLIC_KEY, **self._key)[Attribute.EC_POINT]
        if len(point) not in (32, 34):  # most tokens put two bytes of DER before it
            raise ConfigError("The token's key is not an Ed25519 key.", fix="Make one on that curve.")
        return [bytes(point[-32:])]

    def sign(self, public_key: bytes, message: bytes) -> bytes:
        with self._open_session():
            return bytes(self._private.sign(message, mechanism=Mechanism.EDDSA))

    @contextmanager
    def _open_session(self) -> Iterator[Any]:
        with self._lock:
            try:
                if self._session is None:
                    self._session = self._log_in()
                    self._private = self._session.get_key(ObjectClass.PRIVATE_KEY, **self._key)
                yield self._session
            except exceptions.PKCS11Error as error:
                if session := self._session:
                    self._session = None
                    with suppress(exceptions.PKCS11Error):
                        session.close()
                problem = f"The PKCS#11 module answered {type(error).__name__}."
                if isinstance(error, _NOT_FOUND + _AMBIGUOUS):
                    fix = "The URI must match one token, and one Ed25519 key pair in it."
                    raise ConfigError(problem, fix=fix) from None
                raise UnavailableError(problem, fix="Check the token and its connection.") from None

    def _log_in(self) -> Any:
        source = self._query.get("pin-source", "").removeprefix("file:")
        pin = read_text(Path(source), "PIN file").strip() if source else self._query["pin-value"]
        token = self._module.get_token(**self._token)
        if pin != self._refused_pin:  # a few more tries with a wrong one would lock the token
            try:
                return token.open(user_pin=pin)
            except exceptions.UserAlreadyLoggedIn:  # a login holds for the whole process
                return token.open()
            except _WRONG_PIN:
                self._refused_pin = pin
        raise ConfigError("The PKCS#11 token refused the PIN.", fix="Correct it, or unlock the token.")


def _binary_id(path: str) -> bytes | None:
    ids = [pair[3:] for pair in path.split(";") if pair.lower().startswith("id=")]
    return unquote_to_bytes(ids[-1]) if ids else None
