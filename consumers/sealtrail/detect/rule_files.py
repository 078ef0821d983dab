"""Finds the Sigma files in a folder, and those that come with sealtrail."""

import os
from importlib import resources
from pathlib import Path

from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError

MAX_FILES = 10_000
MAX_TOTAL_CHARS = 32 << 20
_SUFFIXES = (".yml", ".yaml")


def read_rule_files(location: Path) -> dict[str, str]:
    """The text of each file in or under a folder, by its relative name. `location` may also be one file.

    Hidden names are left out: editors keep their drafts there, and Kubernetes its second copy of each file.
    """
    if location.is_file():
        return {location.name: read_text(location, "rule file")}
    files: dict[str, str] = {}
    seen, total = {location.resolve()}, 0
    for folder, folders, names in os.walk(location, onerror=_refuse, followlinks=True):
        shown = {name: Path(folder, name).resolve() for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for name, target in shown.items() if target not in seen]
        seen.update(shown.values())
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in _SUFFIXES:
                name = os.fsencode(path.relative_to(location).as_posix()).decode(errors="backslashreplace")
                files[name] = read_text(path, "rule file")
                total += len(files[name])
            if len(files) > MAX_FILES or total > MAX_TOTAL_CHARS:
                raise ConfigError(
                    f"{location} holds more than {MAX_FILES:,} YAML files, or 32 MiB of them.",
                    fix="Name a folder that holds only your rules.",
                )
    return files


def shipped_files() -> dict[str, str]:
    folder = resources.files("sealtrail.rules.sigma") / "shipped"
    return dict(sorted((file.name, file.read_text(encoding="utf-8")) for file in folder.iterdir()))


def _refuse(error: OSError) -> None:
    raise ConfigError(
        f"Cannot read the rules folder {error.filename}: {error.strerror}.", fix="Check the path."
    )
