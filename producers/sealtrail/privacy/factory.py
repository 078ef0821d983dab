"""From settings to a redactor."""

import tomllib
from functools import cache, partial
from pathlib import Path

from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError
from sealtrail.policy.privacy import PrivacyRules, privacy_rules
from sealtrail.privacy.finders.scanner import FindNames
from sealtrail.privacy.keyring import open_key, open_subject_keys
from sealtrail.privacy.pseudonyms import Pseudonyms
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.sections import Settings


def open_redactor(settings: Settings, *, masking: bool = False) -> Redactor:
    """It reads the key and the policy now, and opens the key store when it first needs a pseudonym.

    With `masking` it finds the same things, but uses no key and leaves the store alone.
    """
    privacy = settings.privacy
    rules = _privacy_rules(settings.policy.file) if settings.policy.file else PrivacyRules()
    key = open_key(privacy) if privacy.key_file and not masking else None
    return Redactor(
        key,
        Pseudonyms(partial(open_subject_keys, privacy, key), privacy.timeout_seconds) if key else None,
        personal_fields=rules.personal_fields,
        exempt_fields=rules.exempt_fields,
        keep_addresses=privacy.keep_addresses,
        find_names=_name_finder(privacy.names_model) if privacy.find_names else None,
    )


@cache
def _name_finder(model: str) -> FindNames:
    """One model serves the whole process."""
    from sealtrail.privacy.ner.finder import NameFinder

    return NameFinder(model).find


def _privacy_rules(path: Path) -> PrivacyRules:
    """Only this table is read, so that a mistake in a role does not stop agents from recording."""
    text = read_text(path, "policy")
    try:
        return privacy_rules(tomllib.loads(text).get("privacy", {}))
    except (ValueError, RecursionError, ConfigError) as error:
        raise ConfigError(f"The personal fields cannot be read from the policy {path}: {error}") from None
