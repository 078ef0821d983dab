"""Replaces the privacy key in two steps, so that agents can move to the new one in between."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sealtrail.errors import ConfigError
from sealtrail.privacy.key import PrivacyKey, read_privacy_key, write_privacy_key
from sealtrail.privacy.keyring import old_key_file, open_key, open_keys, open_subject_keys
from sealtrail.settings.sections import PrivacySettings, required


def rotate(privacy: PrivacySettings, announce: Callable[[PrivacyKey], None]) -> PrivacyKey:
    """Put a new key at `key_file`, and keep the old one beside it. `announce` runs before any change."""
    path = required(privacy.key_file, "privacy.key_file")
    open_key(privacy)  # for its errors, which name the file
    with _locked(path.parent) as folder:
        old = open_key(privacy)
        with closing(open_subject_keys(privacy, old)) as store:
            store.require_newest()
        kept, draft = old_key_file(privacy, old.number), path.with_name(f"new-{old.key_id}-{path.name}")
        if kept.exists() and read_privacy_key(kept).ids != old.ids:
            raise ConfigError(f"The old key must go to {kept}, which holds another. Move that file away.")
        if not os.access(path.parent, os.W_OK):
            raise ConfigError(f"Cannot write in {path.parent}. Rotate where the key's own copy is kept.")
        announce(new := old.successor())
        if not kept.exists():
            write_privacy_key(kept, old)
        draft.unlink(missing_ok=True)  # of an interrupted run; nobody has used it
        write_privacy_key(draft, new)
        shutil.copymode(path, draft)
        with suppress(PermissionError):  # whoever read the old key must be able to read the new one
            os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        os.fsync(folder)  # the old key is safe before it is replaced
        draft.replace(path)
        os.fsync(folder)  # and the new one before the store demands it
    with closing(open_subject_keys(privacy, new)) as store:
        store.register()
    return new


def retire(
    privacy: PrivacySettings, announce: Callable[[PrivacyKey], None], advance: Callable[[int], None]
) -> bool:
    """Retire all keys but the newest. False if the database's files may still hold their rows."""
    keys = open_keys(privacy)
    if keys.current.number == 1:
        raise ConfigError("There is no old privacy key to retire. Run `sealtrail privacy rotate` first.")
    if keys.missing:
        raise ConfigError(f"The old privacy key {keys.missing[0]} is missing. Restore it from a backup.")
    with closing(open_subject_keys(privacy, keys.current, keys.old)) as store:
        store.require_newest()
        announce(keys.current)
        return store.retire_old_keys(advance)


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Two rotations at once would each make a successor, and one would be lost."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
