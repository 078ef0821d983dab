"""The keys and other files that the settings name, and the keys that signed the archive."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from sealtrail.archive import Store
from sealtrail.archive.manifests import partitions_in
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_SECOND, format_ns
from sealtrail.chain.keys import TRIAL_MESSAGE, Keyring
from sealtrail.doctor.result import CheckResult, failed, from_error, warning
from sealtrail.errors import UnavailableError
from sealtrail.monitoring.progress import PARALLEL_READS
from sealtrail.privacy.key import PrivacyKey
from sealtrail.privacy.keyring import old_key_file, open_keys, open_subject_keys
from sealtrail.sealer.commit import Committer, PausedError, Trust
from sealtrail.settings.key_files import read_keyring
from sealtrail.settings.sections import PrivacySettings, Settings
from sealtrail.signers import open_sealer_key

EXPIRY_WARNING_DAYS = 30


def sealing_key_problems(settings: Settings) -> Iterator[CheckResult]:
    public_file, private_file = settings.archive.public_key_file, settings.sealer.signing_key_file
    if public_file is None:
        fix = "Run `sealtrail keygen`, and name its .pub file in archive.public_key_file."
        yield failed("keys", "archive.public_key_file is not set, so nothing can be verified.", fix)
        return
    keyring = read_keyring(public_file)
    if private_file is None and not settings.sealer.signing_key_uri:
        fix = "On a sealer's host, name the .key file that `sealtrail keygen` wrote."
        yield warning("keys", "sealer.signing_key_file is not set, so these settings cannot seal.", fix)
        return
    signer = open_sealer_key(settings)
    signer.sign(TRIAL_MESSAGE)
    own, now_ns = signer.public, time.time_ns()
    if private_file:
        yield from _readable_by_all("keys", private_file)
    listed = [key for key in keyring if key.id == own.id]
    valid = [key for key in listed if key.valid_at(now_ns)]
    if not listed:
        problem = f"{public_file} does not hold the public half of {private_file or 'the signing key'}."
        yield failed("keys", problem, f"Add this line to it, here and for the auditors: {own.format()}")
    elif not valid:
        fix = "Correct its from= and until=, or sign with a key that is valid now."
        yield failed("keys", f"{public_file} lists the signing key as not valid now.", fix)
    elif not any(key.valid_at(now_ns + EXPIRY_WARNING_DAYS * 86_400 * NS_PER_SECOND) for key in listed):
        ends = format_ns(max(key.until_ns or 0 for key in valid))
        yield warning("keys", f"The signing key ends at {ends}, and sealing stops then.", "Rotate the key.")


def privacy_key_problems(settings: Settings) -> Iterator[CheckResult]:
    if (path := settings.privacy.key_file) is None:
        problem = "privacy.key_file is not set: personal data is masked, and `find` cannot look for a person."
        yield warning("privacy_key", problem, "Name the file there. `sealtrail privacy keygen` makes one.")
        return
    keys = open_keys(settings.privacy)
    for file in (path, *(old_key_file(settings.privacy, key.number) for key in keys.old)):
        yield from _readable_by_all("privacy_key", file)
    for file in keys.missing:
        problem = (
            f"The old privacy key {file} is missing, so `find` and `erase` miss what was recorded under it."
        )
        yield warning("privacy_key", problem, "Put it there if this host runs them. Agents do not need it.")
    yield from _rotation_problems(settings.privacy, keys.current)


def _rotation_problems(privacy: PrivacySettings, key: PrivacyKey) -> Iterator[CheckResult]:
    try:
        with closing(open_subject_keys(privacy, key)) as store:
            in_use = store.keys_in_use()
    except UnavailableError as error:  # only a warning: a sealer's host does not need the key store
        yield replace(from_error("privacy_key", error), status="warning")
        return
    if in_use and in_use[-1] > key.number:
        problem = f"The privacy key was rotated: this is key {key.number}, and the newest is {in_use[-1]}."
        result = warning if key.number in in_use else failed
        yield result(
            "privacy_key", problem, "Put the newest at privacy.key_file, and restart this host's agents."
        )
    elif in_use and in_use[0] < key.number:
        fix = "Once every agent and gateway has the new one, run `sealtrail privacy retire`."
        yield warning("privacy_key", "The key store still serves an old privacy key.", fix)


def archive_key_problems(store: Store, keyring: Keyring, settings: Settings) -> Iterator[CheckResult]:
    """Looks for each partition's last manifest as a starting sealer does. It writes nothing."""
    trust = Trust(keyring, settings.sealer.junk_manifests)

    def pause(partition: Partition) -> PausedError | None:
        try:
            Committer(store, partition, trust).head()
        except PausedError as error:
            return error
        return None

    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        pauses = list(filter(None, pool.map(pause, partitions_in(store))))
    if pauses:
        problem = f"{pauses[0].problem} Partitions that are paused: {len(pauses):,}."
        yield failed("archive_keys", problem, pauses[0].fix)


def _readable_by_all(check: str, path: Path) -> Iterator[CheckResult]:
    # A group may read it: that is how Kubernetes hands a secret to a process that is not root.
    if path.stat().st_mode & 0o004:
        yield warning(check, f"Every user of this host can read {path}.", f"chmod 600 {path}")
