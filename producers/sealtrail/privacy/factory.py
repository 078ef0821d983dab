"""From settings to a redactor."""

import os
import tomllib
from collections.abc import Collection
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.policy.privacy import ContentRules, PrivacyRules, privacy_rules
from sealtrail.privacy.key import PrivacyKey, retired_key
from sealtrail.privacy.keyring import open_key, open_subject_keys
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.pseudonyms import Pseudonyms
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.sections import Settings

if TYPE_CHECKING:
    from sealtrail.privacy.ner.finder import NameFinder

_TRIAL_TIMEOUT_SECONDS = 60


def open_redactor(settings: Settings, *, masking: bool = False) -> Redactor:
    """It reads the key and the policy now, and opens the key store when it first needs a pseudonym.

    With `masking` it finds the same things, but uses no key and leaves the store alone.
    """
    privacy = settings.privacy
    if not privacy.key_file or masking:
        return _redactor(settings)
    key = open_key(privacy)
    store = partial(open_subject_keys, privacy, key)
    return _redactor(settings, key, Pseudonyms(store, privacy.timeout_seconds))


def trial_redactor(settings: Settings) -> Redactor:
    """For made-up events. Its marks tell values apart, but it uses neither the privacy key nor the store."""
    key = PrivacyKey(os.urandom(32))
    return _redactor(settings, key, Pseudonyms(partial(_TrialStore, key), _TRIAL_TIMEOUT_SECONDS))


class _TrialStore(NamedTuple):
    key: PrivacyKey

    def pseudonyms(self, identifiers: Collection[Identifier], *, create: bool) -> dict[Identifier, str]:
        return {one: self.key.pseudonym(self.key.subject(one)) for one in identifiers}


def _redactor(
    settings: Settings, key: PrivacyKey | None = None, pseudonyms: Pseudonyms | None = None
) -> Redactor:
    privacy, rules = settings.privacy, _privacy_rules(settings.policy.file)
    return Redactor(
        key,
        pseudonyms,
        personal_fields=rules.personal_fields,
        exempt_fields=rules.exempt_fields,
        keep_addresses=privacy.keep_addresses,
        find_names=_name_finder(privacy.names_model).find if privacy.find_names else None,
        content=ContentRules(rules),
    )


def content_rules(settings: Settings) -> ContentRules:
    return ContentRules(_privacy_rules(settings.policy.file))


def check_name_model(settings: Settings) -> None:
    """Load the name model now, if one is wanted, or raise ConfigError. Without it, text is withheld."""
    if settings.privacy.find_names:
        _name_finder(settings.privacy.names_model).load()


def check_privacy_key(settings: Settings) -> None:
    """Raise ConfigError if the key store refuses the privacy key. Personal data would then only be masked."""
    if not settings.privacy.key_file:
        return
    key = open_key(settings.privacy)
    # An outage of the store is no refusal. The redactor warns of it, and tries again by itself.
    with suppress(UnavailableError), closing(open_subject_keys(settings.privacy, key)) as store:
        in_use = store.keys_in_use()
        if key.number not in in_use and key.number < max(in_use, default=0):
            raise retired_key()


@cache
def _name_finder(model: str) -> "NameFinder":
    """One model serves the whole process."""
    from sealtrail.privacy.ner.finder import NameFinder

    return NameFinder(model)


def _privacy_rules(path: Path | None) -> PrivacyRules:
    """Only this table is read, so that a mistake in a role does not stop agents from recording."""
    if path is None:
        return PrivacyRules()
    text = read_text(path, "policy")
    try:
        return privacy_rules(tomllib.loads(text).get("privacy", {}))
    except (ValueError, RecursionError, ConfigError) as error:
        raise ConfigError(f"The personal fields cannot be read from the policy {path}: {error}") from None
