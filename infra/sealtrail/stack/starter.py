"""The settings, keys and policy that a new stack comes with. They are the user's to edit afterwards."""

from pathlib import Path

from sealtrail.privacy.key import write_privacy_key
from sealtrail.settings.key_files import generate_key_pair, read_signing_key
from sealtrail.settings.sections import Settings
from sealtrail.stack.state import write_privately

SETTINGS_FILE = "sealtrail.toml"
PUBLIC_KEY_FILE = "sealer.pub"
SIGNING_KEY_FILE = "sealer.key"
POLICY_FILE = "policy.toml"
PRIVACY_KEY_FILE = "privacy.key"

_POLICY = """\
[roles.researcher]
agents = ["researcher-*"]
tools = ["web_search", "read_*"]
credentials = ["search_api_key"]
"""


def write_missing_files(folder: Path, settings: Settings) -> None:
    private_file, public_file = folder / SIGNING_KEY_FILE, folder / PUBLIC_KEY_FILE
    if not private_file.exists():
        generate_key_pair("sealtrail", private_file, public_file)
    elif not public_file.exists():
        public_file.write_text(read_signing_key(private_file).public.format() + "\n")
    if not (folder / PRIVACY_KEY_FILE).exists():
        write_privacy_key(folder / PRIVACY_KEY_FILE)
    if not (folder / POLICY_FILE).exists():
        (folder / POLICY_FILE).write_text(_POLICY)
    if not (folder / SETTINGS_FILE).exists():
        write_privately(folder / SETTINGS_FILE, _settings_text(settings).encode())


def replace_address(folder: Path, old: str, new: str) -> None:
    """Follow a server to its new port, and leave the rest of the settings file byte for byte."""
    path = folder / SETTINGS_FILE
    if old != new and path.exists():
        write_privately(path, path.read_bytes().replace(old.encode(), new.encode()))


def _settings_text(settings: Settings) -> str:
    kafka, archive = settings.kafka, settings.archive
    return f"""\
# Settings for a local stack. `sealtrail stack up` keeps your edits, and updates a port that had to move.

[kafka]
bootstrap_servers = "{kafka.bootstrap_servers}"
topic_prefix = "{kafka.topic_prefix}"

[archive]
bucket = "{archive.bucket}"
endpoint_url = "{archive.endpoint_url}"
region = "{archive.region}"
access_key = "{archive.access_key}"
secret_key = "{archive.secret_key}"
retain_days = {archive.retain_days}
public_key_file = "{PUBLIC_KEY_FILE}"

[sealer]
signing_key_file = "{SIGNING_KEY_FILE}"

[privacy]
key_file = "{PRIVACY_KEY_FILE}"

[policy]
file = "{POLICY_FILE}"
"""
