"""Reads the settings file, and overrides its values with those of SEALTRAIL_ variables."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from sealtrail.base.files import check_path, read_text
from sealtrail.base.text import closest
from sealtrail.errors import ConfigError
from sealtrail.settings.sections import Settings, variable_name
from sealtrail.settings.typos import describe, disguise_in, explain_disguise, syntax_error

DEFAULT_FILE = Path("sealtrail.toml")
_PREFIX = "SEALTRAIL_"
_KEYS = {name: get_type_hints(section) for name, section in get_type_hints(Settings).items()}
# Secrets, paths and the archive's prefix may hold any character.
_FREE_TEXT = {"secret", "secret_key", "client_secret", "password", "client", "file", "database", "prefix"} | {
    key for keys in _KEYS.values() for key, kind in keys.items() if Path in get_args(kind)
}

CLIENT_VARIABLES = "SEALTRAIL_KAFKA_CLIENT_"
_PATH_ENDINGS = (".location", ".file", ".keytab")
_RELATIVE_FILE_IN_URI = re.compile(
    r"(?i)([?&](?:pin-source|token-file)=)(?:file:|(?!file:))(?!/|%2F)(?=[^&])"
)
# librdkafka has settings of these names plus ".file", which TOML reads as a table when it is not in quotes.
_STEMS_OF_FILE_SETTINGS = {
    "sasl.oauthbearer.assertion",
    "sasl.oauthbearer.assertion.jwt.template",
    "sasl.oauthbearer.assertion.private.key",
}


def load_settings(config: str | os.PathLike[str] | None = None) -> Settings:
    """Read `config`, else $SEALTRAIL_CONFIG, else ./sealtrail.toml if it is there.

    SEALTRAIL_<SECTION>_<KEY> overrides a key. A relative path in the file is relative to the file.
    Any value may be `{ env = "NAME" }` or `{ file = "PATH" }`, which keeps secrets out of the file.
    """
    named = config or os.environ.get("SEALTRAIL_CONFIG")
    path = settings_path(config)
    tables = _read_tables(path) if named or path.exists() else {}
    for section, keys in _KEYS.items():
        for key, kind in keys.items():
            if value := _override(section, key, kind):
                tables.setdefault(section, {})[key] = value
            elif key in tables.get(section, ()) and key != "client":
                tables[section][key] = resolved(f"{section}.{key}", tables[section][key], path.parent)
                if key == "signing_key_uri" and isinstance(uri := tables[section][key], str):
                    tables[section][key] = _with_absolute_files(uri, path.parent)
            if Path in get_args(kind):
                check_path(given := tables.get(section, {}).get(key), f"setting {section}.{key}")
                # Other empty paths fail where they are used, so that they stop no agent that shares the file.
                if key == "tokens_file" and not str(given).strip():
                    raise ConfigError(
                        f"{path}: {section}.{key} is empty.", fix="Name a file, or remove the line."
                    )
    if isinstance(client := tables.setdefault("kafka", {}).get("client", {}), dict):
        tables["kafka"]["client"] = client_table(client, path.parent)

    def to_path(_: type, value: object) -> Path:
        if not isinstance(value, str):
            raise TypeError("Expected a path in quotes")
        return (path.parent / os.path.expanduser(value)).absolute()

    try:
        return msgspec.convert(tables, Settings, strict=False, dec_hook=to_path)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise ConfigError(
            f"A setting is wrong: {problem}.", fix=f"Correct it in {path}, or in its SEALTRAIL_ variable."
        ) from None


def settings_path(config: str | os.PathLike[str] | None = None) -> Path:
    return Path(config or os.environ.get("SEALTRAIL_CONFIG") or DEFAULT_FILE)


def misspelt_variables() -> dict[str, str]:
    """Maps each variable that nearly names a setting to the right name. Others may not be ours at all."""
    known = [variable_name(section, key).removeprefix(_PREFIX) for section in _KEYS for key in _KEYS[section]]
    given = (
        name for name in os.environ if name.startswith(_PREFIX) and not name.startswith(CLIENT_VARIABLES)
    )
    return {
        name: _PREFIX + close
        for name in given
        for close in difflib.get_close_matches(name.removeprefix(_PREFIX).upper(), known, n=1, cutoff=0.8)
        if _PREFIX + close != name
    }


def _override(section: str, key: str, kind: Any) -> str | list[str]:
    """The key's variable, in the form that the file would have. Empty if it is not set."""
    text = os.environ.get(variable_name(section, key), "")
    # For a service named sealtrail-gateway, Kubernetes gives every pod SEALTRAIL_GATEWAY_PORT=tcp://...
    if not text or (key == "port" and text.startswith("tcp://")):
        return ""
    if key not in _FREE_TEXT and (char := disguise_in(text)):
        name = variable_name(section, key)
        raise ConfigError(f"{name} holds {describe(char)}. Type it again in plain characters.")
    if get_origin(kind) is tuple:
        return [item.strip() for item in text.split(",") if item.strip()]
    return str(Path(os.path.expanduser(text)).absolute()) if Path in get_args(kind) else text


def _with_absolute_files(uri: str, folder: Path) -> str:
    escaped = re.sub("[%&#]", lambda char: f"%{ord(char[0]):X}", str(folder.absolute()))
    return _RELATIVE_FILE_IN_URI.sub(lambda found: f"{found[1]}{escaped}/", uri)


def _read_tables(path: Path) -> dict[str, Any]:
    text = read_text(path, "settings file")
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        mistake = syntax_error(error, text)
        raise ConfigError(f"{path}, {mistake.problem}", fix=mistake.fix) from None
    if problem := explain_disguise(text, tables, _FREE_TEXT):
        raise ConfigError(f"{path}, {problem}")
    for section, table in tables.items():
        if section not in _KEYS or not isinstance(table, dict):
            raise ConfigError(f"{path}: `{section}` is not a section. {suggestion(section, _KEYS)}")
        for key in table:
            if key not in _KEYS[section]:
                raise ConfigError(f"{path}: [{section}] has no `{key}`. {suggestion(key, _KEYS[section])}")
    return tables


def suggestion(typed: str, known: Iterable[str]) -> str:
    names = sorted(known)
    meant = closest(typed, names)
    return f"Did you mean `{meant}`?" if meant else f"Use one of: {', '.join(names)}."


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
