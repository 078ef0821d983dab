"""The paths that depend on this machine, and so are not in the policy."""

import glob
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_state_path

from sealtrail.approvals.location import database_location
from sealtrail.errors import RefusedError
from sealtrail.policy.model import GuardLimits
from sealtrail.sandbox import Confinement
from sealtrail.settings.sections import Settings


class LocalPaths(NamedTuple):
    policy_folder: Path | None  # None for a published policy on a host that has no policy file
    workspace: Path | None
    state_dir: Path
    protected: Collection[Path]  # the guard's own files

    def workspace_of(self, limits: GuardLimits) -> Path | None:
        if not limits.workspace:
            return self.workspace
        root = Path(limits.workspace).expanduser()
        return root if root.is_absolute() else self.policy_folder and self.policy_folder / root

    def confinement(self, limits: GuardLimits) -> Confinement:
        if (workspace := self.workspace_of(limits)) is None:
            raise RefusedError("this role has no workspace, so nothing can run in the sandbox.")
        return Confinement(os.path.realpath(workspace), limits, tuple(map(os.path.abspath, self.protected)))


def local_paths(settings: Settings) -> LocalPaths:
    file = settings.policy.file and settings.policy.file.absolute()
    state_dir = (settings.guard.state_dir or user_state_path("sealtrail") / "guard").absolute()
    keys = [settings.recorder.signing_key_file, key := settings.privacy.key_file]
    keys += key.parent.glob(f"{glob.escape(key.stem)}.*{key.suffix}") if key else []  # rotated-out keys
    own_files = [Path(one) for one in (file, state_dir, database_location(settings), *keys) if one]
    return LocalPaths(file and file.parent, settings.guard.workspace, state_dir, own_files)
