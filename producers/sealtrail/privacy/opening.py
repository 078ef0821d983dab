"""From settings to a redactor or a key store."""

import tomllib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sealtrail.errors import ConfigError
from sealtrail.policy.personal import personal_fields
from sealtrail.privacy.key import PrivacyKey, read_privacy_key
from sealtrail.privacy.pseudonyms import Pseudonyms
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.files import read_text
from sealtrail.settings.sections import PrivacySettings, Settings, required

if TYPE_CHECKING:
    from sealtrail.privacy.subject_keys import SubjectKeys

_DRIVER_SECONDS = 30


def open_redactor(settings: Settings, *, masking: bool = False) -> Redactor:
    """It reads the key and the policy now, and opens the key store when it first needs a pseudonym.

    With `masking` it finds the same things, but uses no key and leaves the store alone.
    """
    privacy = settings.privacy
    fields = _personal_fields(settings.policy.file) if settings.policy.file else ()
    if masking or privacy.key_file is None:
        return Redactor(personal_fields=fields, keep_addresses=privacy.keep_addresses)
    key = open_key(privacy)
    pseudonyms = Pseudonyms(partial(open_subject_keys, privacy, key), privacy.timeout_seconds)
    return Redactor(key, pseudonyms, personal_fields=fields, keep_addresses=privacy.keep_addresses)


def open_key(privacy: PrivacySettings) -> PrivacyKey:
    return read_privacy_key(required(privacy.key_file, "privacy.key_file"))


def open_subject_keys(privacy: PrivacySettings, key: PrivacyKey) -> "SubjectKeys":
    from sealtrail.privacy.subject_keys import SubjectKeys  # SQLAlchemy is slow to import

    location = privacy.database
    if "://" not in location:
        location = str(required(privacy.key_file, "privacy.key_file").parent / Path(location).expanduser())
    return SubjectKeys(location, key, timeout_seconds=_DRIVER_SECONDS)


def _personal_fields(path: Path) -> tuple[str, ...]:
    """Only this table is read, so that a mistake in a role does not stop agents from recording."""
    text = read_text(path, "policy")
    try:
        return personal_fields(tomllib.loads(text).get("privacy", {}))
    except (ValueError, RecursionError, ConfigError) as error:
        raise ConfigError(f"The personal fields cannot be read from the policy {path}: {error}") from None
