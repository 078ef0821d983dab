"""Builds a channel from the settings."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import asdict

from sealtrail.chain.keys import SigningKey
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.key_files import read_signing_key
from sealtrail.settings.sections import Settings
from sealtrail.writer.channel import Channel
from sealtrail.writer.connection import Connection, redactors
from sealtrail.writer.event_writer import EventWriter


def channel_opener(agent_id: str, settings: Settings, *, numbered: bool = True) -> Callable[[], Channel]:
    """Keys are read once, here. Each process then opens its own channel."""
    return partial(_open, agent_id, settings, shared_redactor(settings), signing_key_of(settings), numbered)


def shared_redactor(settings: Settings) -> Redactor:
    """One for equal settings, key and policy, as each may hold a connection to the key store."""
    key_file, policy_file = settings.privacy.key_file, settings.policy.file
    try:
        files = (key_file and key_file.absolute(), _digest(key_file), _digest(policy_file))
    except (OSError, ValueError):
        return open_redactor(settings)  # it says what is wrong with the file
    name = (repr(asdict(settings.privacy)), files)
    return redactors.get(name) or redactors.setdefault(name, open_redactor(settings))


def signing_key_of(settings: Settings) -> SigningKey | None:
    path = settings.recorder.signing_key_file
    return read_signing_key(path) if path else None


def _digest(path: Path | None) -> bytes | None:
    if path is None:
        return None
    if not path.is_file():  # a pipe can be read only once
        raise FileNotFoundError
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _open(
    agent_id: str, settings: Settings, redactor: Redactor, key: SigningKey | None, numbered: bool
) -> Channel:
    options, connection = settings.recorder, Connection.join(settings, agent_id, key)
    writer = EventWriter(
        connection.sink,
        redactor=redactor,
        signing_key=key,
        keep_content=options.full_prompts,
        numbered=numbered,
        lock=connection.writing,
    )
    observes = options.mode == "observe"
    return Channel(agent_id, connection.sink, writer, observes=observes, connection=connection)
