"""The policy's [officers] table, and the signature that acts and orders share.

    message    0xFF ‖ "sealtrail " ‖ KIND ‖ " v1" ‖ 0x00 ‖ SHA-256(each part's 8-byte length ‖ its UTF-8)
    signature  Ed25519(message), in hex

The message is short whatever is signed, because a KMS signs at most 4 KiB.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from sealtrail.base.files import read_text
from sealtrail.base.times import NS_PER_MS, parse_ns
from sealtrail.chain.keys import PublicKey, parse_public_key
from sealtrail.errors import ConfigError, FormatError

TABLE = "officers"
MAX_KEYS = 1000
_SIGNATURE = re.compile(r"[0-9a-f]{128}")


@dataclass(frozen=True)
class Officers:
    """All times are the broker's, since whoever signs chooses any other."""

    keys: tuple[PublicKey, ...] = ()
    since_ms: int = 0  # what was done before needs no signature

    def __bool__(self) -> bool:
        return bool(self.keys)

    def govern(self, time_ms: int) -> bool:
        """Whether an act that loosens control needs a signature at this time."""
        return bool(self.keys) and self.since_ms <= time_ms

    def keys_of(self, name: str, time_ms: int) -> list[PublicKey]:
        return [key for key in self.keys if key.name == name and key.valid_at(time_ms * NS_PER_MS)]

    def signed(self, name: str, message: bytes, signature: object, time_ms: int) -> bool:
        """Only a key of that very name counts, so that no officer can act in another's."""
        if not isinstance(signature, str) or not _SIGNATURE.fullmatch(signature):
            return False
        return any(key.signed(message, bytes.fromhex(signature)) for key in self.keys_of(name, time_ms))


NO_OFFICERS = Officers()


def message_of(kind: str, parts: Iterable[str]) -> bytes:
    digest = sha256()
    for part in map(str.encode, parts):
        digest.update(len(part).to_bytes(8) + part)
    return b"\xffsealtrail %s v1\x00" % kind.encode() + digest.digest()


def shown(name: str, signed: bool) -> str:
    """The name of who acted, as every page and table shows it. The mark is always the last word."""
    return f"{name} ({'signed' if signed else 'claimed'})"


def parse_officers(table: Any) -> Officers:
    """`table` is None if the policy has none."""
    if table is None:
        return NO_OFFICERS
    lines = table.get("keys") if isinstance(table, dict) else None
    if not isinstance(lines, list) or table.keys() != {"since", "keys"} or not 0 < len(lines) <= MAX_KEYS:
        raise ConfigError(
            f"[officers] takes `since` and 1 to {MAX_KEYS:,} `keys`, and nothing else.",
            fix='Write since = "TIME", from which acts need a signature, and keys = ["NAME+ID+KEY"].',
        )
    try:
        since_ms = parse_ns(str(table["since"])) // NS_PER_MS
    except FormatError as error:
        raise ConfigError(f"`since` in [officers] is no time: {error}.") from None
    try:
        return Officers(tuple(parse_public_key(str(line)) for line in lines), since_ms)
    except FormatError as error:
        raise ConfigError(f"an officer's key is wrong: {error}.") from None


def officers_in(policy_text: str) -> Officers:
    """Reads only this table, so a policy with keys from a newer release still names its officers."""
    if TABLE not in policy_text and "\\" not in policy_text:  # TOML can spell a name with escapes
        return NO_OFFICERS
    import tomllib  # most agents never need it

    try:
        return parse_officers(tomllib.loads(policy_text).get(TABLE))
    except (ValueError, RecursionError):
        raise ConfigError("it is not TOML.") from None


class OfficersFile:
    """The officers in this host's own policy file, as it is now.

    Once it has named some, a file that names none changes nothing until the process starts again. Otherwise
    a file that is half saved would let unsigned acts count.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path.absolute() if path else None
        self._text: str | None = None
        self._officers = NO_OFFICERS

    def __call__(self) -> Officers:
        try:
            if self.path and self.path.exists() and (text := read_text(self.path, "policy")) != self._text:
                self._officers, self._text = officers_in(text) or self._officers, text
        except ConfigError as error:
            if self._text is None:
                raise ConfigError(
                    f"The officers cannot be read from the policy {self.path}: {error.problem}",
                    fix="Run `sealtrail policy check`.",
                ) from None
        return self._officers
