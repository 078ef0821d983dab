"""Opens the privacy keys and the key store that the settings name.

The keys that were rotated out lie beside `privacy.key`, as `privacy.1.key`, `privacy.2.key` and so on.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sealtrail.errors import ConfigError
from sealtrail.privacy.key import PrivacyKey, read_privacy_key
from sealtrail.settings.sections import PrivacySettings, required

if TYPE_CHECKING:
    from sealtrail.privacy.subject_keys import SubjectKeys

_DRIVER_SECONDS = 30


class PrivacyKeys(NamedTuple):
    current: PrivacyKey
    old: list[PrivacyKey]
    missing: list[Path]  # where the other old keys should be


def open_key(privacy: PrivacySettings) -> PrivacyKey:
    return read_privacy_key(required(privacy.key_file, "privacy.key_file"))


def open_keys(privacy: PrivacySettings) -> PrivacyKeys:
    keys = PrivacyKeys(open_key(privacy), [], [])
    for number in range(1, keys.current.number):
        path = old_key_file(privacy, number)
        if not path.exists():
            keys.missing.append(path)
        elif (key := read_privacy_key(path)).ids == keys.current.ids[:number]:
            keys.old.append(key)
        else:
            raise ConfigError(
                f"{path} is not this deployment's privacy key {number}.", fix="Restore it from a backup."
            )
    return keys


def old_key_file(privacy: PrivacySettings, number: int) -> Path:
    path = required(privacy.key_file, "privacy.key_file")
    return path.with_name(f"{path.stem}.{number}{path.suffix}")


def store_location(privacy: PrivacySettings) -> str:
    if "://" in privacy.database:
        return privacy.database
    return str(required(privacy.key_file, "privacy.key_file").parent / Path(privacy.database).expanduser())


def open_subject_keys(
    privacy: PrivacySettings, key: PrivacyKey, old_keys: Iterable[PrivacyKey] = ()
) -> "SubjectKeys":
    from sealtrail.privacy.subject_keys import SubjectKeys  # SQLAlchemy is slow to import

    return SubjectKeys(store_location(privacy), key, timeout_seconds=_DRIVER_SECONDS, old_keys=old_keys)
