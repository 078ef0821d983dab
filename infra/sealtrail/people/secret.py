"""From a typed secret to a test of whether an event holds it."""

from urllib.parse import unquote

from sealtrail.people.person import NO_KEY, Codes, Wanted, lacking
from sealtrail.privacy.finders.scanner import Scanner
from sealtrail.privacy.keyring import open_keys
from sealtrail.privacy.spellings import Spellings
from sealtrail.settings.sections import PrivacySettings


def look_up_secret(privacy: PrivacySettings, text: str) -> Wanted:
    """By its fingerprint under every privacy key, and in clear text."""
    # It may have been pasted with its header or its variable's name, or out of a URL.
    inside = (found.value for found in Scanner().scan(text) if found.kind == "secret" and found.value)
    values = list(dict.fromkeys((text, unquote(text), *inside)))
    clear = Spellings(values, exact=True)
    if privacy.key_file is None:
        return Wanted(Codes(()), clear, [f"fingerprints, {NO_KEY}"])
    keys = open_keys(privacy)
    codes = [key.fingerprint(value) for key in (keys.current, *keys.old) for value in values]
    return Wanted(Codes(codes), clear, lacking(keys.missing))
