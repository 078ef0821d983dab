"""What the guard keeps of an approval, without loading the database's library."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from sealtrail.policy.approvals import MAX_EXPIRY_SECONDS

_DAY_SECONDS = 86_400


class UsedApprovals:
    """The approvals that this machine has used. They are on disk, as another process may end the call."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "approvals-v1"

    def begin(self, intent_id: str, approval_id: str, fingerprint: str) -> bool:
        """False if it was used here before, whatever the approvals database now says."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._forget_expired()
        try:
            (self._folder / f"used-{fingerprint}").touch(exist_ok=False)
        except FileExistsError:
            return False
        self._running(intent_id).write_text(approval_id)
        return True

    def end(self, intent_id: str) -> str | None:
        """The request that this call used, if any."""
        try:
            approval_id = (file := self._running(intent_id)).read_text()
        except (FileNotFoundError, NotADirectoryError):
            return None
        file.unlink(missing_ok=True)
        return approval_id

    def _running(self, intent_id: str) -> Path:
        return self._folder / f"running-{hashlib.sha256(intent_id.encode()).hexdigest()}"

    def _forget_expired(self) -> None:
        oldest, swept = time.time() - MAX_EXPIRY_SECONDS - _DAY_SECONDS, self._folder / "swept"
        if swept.exists() and swept.stat().st_mtime > time.time() - _DAY_SECONDS:
            return
        swept.touch()
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < oldest:
                    file.unlink()
