"""Values that the settings file only points to: `{ env = "NAME" }` and `{ file = "PATH" }`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sealtrail.base.files import check_path, read_text
from sealtrail.errors import ConfigError

CLIENT_VARIABLES = "SEALTRAIL_KAFKA_CLIENT_"
_PATH_ENDINGS = (".location", ".file", ".keytab")
# librdkafka has settings of these names plus ".file", which TOML reads as a table when it is not in quotes.
_STEMS_OF_FILE_SETTINGS = {
    "sasl.oauthbearer.assertion",
    "sasl.oauthbearer.assertion.jwt.template",
    "sasl.oauthbearer.assertion.private.key",
}


def resolved(name: str, value: Any, folder: Path) -> Any:
    if not _is_reference(value):
        return value
    [(source, place)] = value.items()
    if source == "file":
        return read_value(name, folder / Path(place).expanduser())
    return _filled(name, os.environ.get(place, ""), f"The variable {place}")


def read_value(name: str, path: Path) -> str:
    return _filled(name, read_text(path, f"file for {name},").strip(), f"The file {path}")


def _filled(name: str, text: str, where: str) -> str:
    if not text:
        raise ConfigError(
            f"{where} is empty or not set, and {name} comes from it.", fix="Put the value there."
        )
    return text


def client_table(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """[kafka.client] under librdkafka's names, overridden by SEALTRAIL_KAFKA_CLIENT_<NAME>."""
    overrides = {
        variable.removeprefix(CLIENT_VARIABLES).lower().replace("_", "."): value
        for variable, value in os.environ.items()
        if variable.startswith(CLIENT_VARIABLES) and value
    }
    settings = {}
    for name, written in _flattened(table, ""):
        if name not in overrides:
            value = settings[name] = resolved(name, written, folder)
            if name.endswith(_PATH_ENDINGS) and value not in ("", "probe"):
                settings[name] = str((folder / Path(str(value)).expanduser()).absolute())
    for name, value in (settings | overrides).items():
        if name.endswith(_PATH_ENDINGS):
            check_path(value, f"setting {name}")
    return settings | overrides


def _flattened(table: dict[str, Any], stem: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = stem + key.strip().lower()
        if isinstance(value, dict) and (name in _STEMS_OF_FILE_SETTINGS or not _is_reference(value)):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value


def _is_reference(value: Any) -> bool:
    return (
        isinstance(value, dict) and len(value) == 1 and isinstance(value.get("env", value.get("file")), str)
    )
