"""From settings to a redactor."""

import tomllib
from functools import partial
from pathlib import Path

from sealtrail.errors import ConfigError
from sealtrail.policy.personal import personal_fields
from sealtrail.privacy.keyring import open_key, open_subject_keys
from sealtrail.privacy.pseudonyms import Pseudonyms
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.files import read_text
from sealtrail.settings.sections import Settings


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


def _personal_fields(path: Path) -> tuple[str, ...]:
    """Only this table is read, so that a mistake in a role does not stop agents from recording."""
    text = read_text(path, "policy")
    try:
        return personal_fields(tomllib.loads(text).get("privacy", {}))
    except (ValueError, RecursionError, ConfigError) as error:
        raise ConfigError(f"The personal fields cannot be read from the policy {path}: {error}") from None
