"""Reads the small text files that people write: settings, policies, keys and pins."""

from pathlib import Path

from sealtrail.errors import ConfigError

MAX_FILE_CHARS = 64 << 20


def read_text(path: Path, what: str) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_CHARS:
        raise ConfigError(f"The {what} {path} is larger than 64 MiB. Check that it is the right file.")
    return text
