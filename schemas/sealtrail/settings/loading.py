"""Finds the settings file and lays the environment over it."""

import difflib
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from sealtrail.errors import ConfigError
from sealtrail.settings.files import read_text
from sealtrail.settings.references import client_table, resolved
from sealtrail.settings.sections import Settings, variable_name

DEFAULT_FILE = Path("sealtrail.toml")
_KEYS = {section.name: section.type.__struct_fields__ for section in msgspec.structs.fields(Settings)}


def load_settings(config: str | os.PathLike[str] | None = None) -> Settings:
    """Read `config`, else $SEALTRAIL_CONFIG, else ./sealtrail.toml if it is there.

    SEALTRAIL_<SECTION>_<KEY> overrides a key. A relative path in the file is relative to the file.
    Any value may be `{ env = "NAME" }` or `{ file = "PATH" }`, which keeps secrets out of the file.
    """
    named = config or os.environ.get("SEALTRAIL_CONFIG")
    path = settings_path(config)
    tables = _read_tables(path) if named or path.exists() else {}
    overrides = set()
    for section, keys in _KEYS.items():
        for key in keys:
            if value := os.environ.get(variable_name(section, key)):
                tables.setdefault(section, {})[key] = value
                overrides.add(value)
            elif key in tables.get(section, ()) and key != "client":
                tables[section][key] = resolved(f"{section}.{key}", tables[section][key], path.parent)
    if isinstance(client := tables.setdefault("kafka", {}).get("client", {}), dict):
        tables["kafka"]["client"] = client_table(client, path.parent)

    def to_path(_: type, value: object) -> Path:
        if not isinstance(value, str):
            raise TypeError("Expected a path in quotes")
        folder = Path() if value in overrides else path.parent
        return (folder / Path(value).expanduser()).absolute()

    try:
        return msgspec.convert(tables, Settings, strict=False, dec_hook=to_path)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise ConfigError(
            f"A setting is wrong: {problem}. Correct it in {path}, or in its SEALTRAIL_ variable."
        ) from None


def settings_path(config: str | os.PathLike[str] | None = None) -> Path:
    return Path(config or os.environ.get("SEALTRAIL_CONFIG") or DEFAULT_FILE)


def _read_tables(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(read_text(path, "settings file"))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    for section, table in tables.items():
        if section not in _KEYS or not isinstance(table, dict):
            raise ConfigError(f"{path}: `{section}` is not a section. {suggestion(section, _KEYS)}")
        for key in table:
            if key not in _KEYS[section]:
                raise ConfigError(f"{path}: [{section}] has no `{key}`. {suggestion(key, _KEYS[section])}")
    return tables


def suggestion(typed: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(typed.lower(), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(names)}."
