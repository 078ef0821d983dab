"""Reads the small text files that people write: settings, policies, keys and pins."""

import re
from pathlib import Path

from sealtrail.errors import ConfigError

MAX_FILE_CHARS = 64 << 20
_CONTENTS = re.compile(r"PRIVATE[+ ]KEY|sealtrail-privacy-key-v\d+:|\n")


def check_path(path: object, what: str) -> None:
    """Messages name paths, so a key that was given in place of its path must get no further."""
    if _CONTENTS.search(str(path)):
        raise ConfigError(
            f"The contents of a file were given for the {what}.", fix="Give the file's path instead."
        )


def read_text(path: Path, what: str) -> str:
    check_path(path, what.removesuffix(","))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except OSError as error:
        raise ConfigError(
            f"Cannot read the {what} {path}: {error.strerror}.", fix="Check the path."
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"The {what} {path} is not UTF-8 text.", fix="Save it as UTF-8.") from None
    if len(text) > MAX_FILE_CHARS:
        raise ConfigError(f"The {what} {path} is larger than 64 MiB.", fix="Check that it is the right file.")
    return text
