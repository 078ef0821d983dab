"""Who may call, and for which agents. The file holds each token's hash, never the token."""

import hashlib
import hmac
import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from sealtrail.base.files import file_lock, read_text, write_atomically
from sealtrail.errors import ConfigError
from sealtrail.gateway.limits import HttpError
from sealtrail.policy.model import Patterns

NAME_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z"
_INDEX_CHARS = 16

log = logging.getLogger("sealtrail.gateway")


class Grant(msgspec.Struct, forbid_unknown_fields=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    agents: list[str]


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    tokens: dict[Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)], Grant]


@dataclass(frozen=True)
class Caller:
    name: str
    agents: Patterns
    secret: bytes = field(repr=False)


def new_token(agents: Sequence[str]) -> tuple[str, Grant]:
    token = f"sealtrail_{secrets.token_hex(32)}"  # too long to guess, so a fast hash is enough
    return token, Grant(hashlib.sha256(token.encode()).hexdigest(), list(agents))


def read_grants(path: Path) -> dict[str, Grant]:
    try:
        return msgspec.json.decode(read_text(path, "tokens file"), type=_File).tokens
    except msgspec.DecodeError as error:
        if str(error).endswith("`$.version`"):
            raise ConfigError(
                f"The tokens file {path} is not of format 1.", fix="Upgrade sealtrail."
            ) from None
        raise ConfigError(f"The tokens file {path} is wrong: {error}.", fix="Correct it.") from None


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Grant]]:
    """One editor at a time, and a running gateway never sees half a file."""
    try:
        with file_lock(path.with_name(f".{path.name}.lock")):
            grants = read_grants(path) if path.exists() else {}
            yield grants
            write_atomically(path, msgspec.json.format(msgspec.json.encode(_File(1, grants))) + b"\n")
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}.", fix="Check gateway.tokens_file."
        ) from None


class Tokens:
    """Follows the file, so that a token stops working as soon as it is removed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = self._current_stamp()
        self._known: dict[str, tuple[str, str, Patterns]] | None = self._read()

    def identify(self, authorization: str) -> Caller:
        self._refresh()
        if self._known is None:  # the edit that broke the file may have been meant to revoke a token
            raise HttpError(503, "The gateway cannot read its tokens. Tell its operator.", retry_seconds=5)
        scheme, _, token = authorization.partition(" ")
        secret = token.strip().encode(errors="replace")
        digest = hashlib.sha256(secret).hexdigest()
        sha256, name, agents = self._known.get(digest[:_INDEX_CHARS], ("", "", None))
        if not hmac.compare_digest(digest, sha256) or agents is None or scheme.lower() != "bearer":
            raise HttpError(401, "Send `Authorization: Bearer TOKEN`, with a token that this gateway knows.")
        return Caller(name, agents, secret)

    def _refresh(self) -> None:
        if (stamp := self._current_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._known = self._read()
            except ConfigError as error:
                self._known = None
                log.error("Every request is refused for now. %s", error)

    def _read(self) -> dict[str, tuple[str, str, Patterns]]:
        return {
            grant.sha256[:_INDEX_CHARS]: (grant.sha256, name, Patterns(grant.agents))
            for name, grant in read_grants(self._path).items()
        }

    def _current_stamp(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns
