"""Finds conversation inside what is otherwise kept: a tool's arguments and result, and a log line."""

import re
from collections.abc import Mapping
from typing import Any

from sealtrail.ingest.harmless import MAX_KEY_CHARS, words_of

_SPEAKERS = ("user", "assistant", "system", "developer", "model", "human", "ai", "bot")
_SPEAKER_KEYS = ("role", "speaker", "author", "sender", "type")
_CONTENT_KEYS = ("content", "parts", "text", "message")
_SPEAKER = "|".join(_SPEAKERS)
# A message as JSON or as Python prints it, with its quotes escaped any number of times.
_PRINTED_SPEAKER = re.compile(
    rf"""(?:role|speaker|author|sender|type)[\\"']{{0,8}} ?[:=] ?[\\"']{{1,8}}(?i:{_SPEAKER})[\\"']"""
    r"""|(?:Human|AI|System|User|Assistant)Message|(?:UserPrompt|SystemPrompt|Text)Part\("""
    r"""|[(\[][\\"']{1,8}(?:human|assistant)[\\"']{1,8},"""
)
_PRINTED_CONTENT = re.compile(r"""(?:content|parts|text|message)[\\"']{0,8} ?[:=]""")
_PRINTED_VALUE = re.compile(r"[\[{]|\b\w{1,60}\(")
_QUOTING = re.compile(
    r"(?:\b(?:prompt|completion|reply|question|answer|assistant|human|transcript)"
    r"|\b(?:user|customer|llm|model|agent|assistant|ai|bot)[ _]"
    r"(?:said|says|asked|wrote|replied|answered|prompt|message|input|query|response|output))[\"']? ?[:=] ?"
    r"|\A(?:user|ai|bot): ",
    re.IGNORECASE,
)
_SPEECH = {"prompt", "completion", "message", "choice", "reply", "answer", "question", "chat", "utterance"}
_SPEECH |= {"transcript", "conversation", "said", "assistant"}
# `llm_response` is speech, and `http_response` is not.
_EXCHANGES = {"input", "output", "query", "request", "response", "turn"}
_PARTIES = {"user", "human", "customer", "agent", "llm", "model", "ai", "bot", "final"}
_MODEL_KEYS = ("gen_ai.system", "gen_ai.provider.name", "gen_ai.operation.name")


def may_hold_messages(value: object) -> bool:
    return _PRINTED_SPEAKER.search(value if isinstance(value, str) else repr(value)) is not None


def is_message(value: object) -> bool:
    """A speaker with content. A person's record with the role `user` has no content."""
    if isinstance(value, list):  # LangChain's pairs
        return len(value) == 2 and value[0] in ("human", "assistant") and isinstance(value[1], str)
    if not isinstance(value, dict) or not _names_a_speaker(value):
        return False
    return any(key in value for key in _CONTENT_KEYS) or (
        isinstance(value.get("data"), dict) and "content" in value["data"]
    )


def is_printed_messages(text: str) -> bool:
    """The whole text is a printed value with messages in it, and so no file or page that mentions some."""
    return _PRINTED_VALUE.match(text.lstrip()) is not None and _has_printed_messages(text)


def start_of_quote(line: str) -> int | None:
    """Where a log line begins to quote a conversation, as in `prompt: ...`."""
    starts = [quoting.end()] if (quoting := _QUOTING.search(line)) else []
    if _has_printed_messages(line):
        starts.append(printed.start() if (printed := _PRINTED_VALUE.search(line)) else 0)
    return min(starts, default=None)


def is_about_a_message(event_name: str, attributes: Mapping[str, Any]) -> bool:
    """Whether a log record's name or attributes say that its body is what somebody said."""
    words = set() if " " in event_name else set(words_of(event_name[:MAX_KEY_CHARS]))
    members = {key.rpartition(".")[2]: value for key, value in attributes.items()}
    if members.get("type") == "system":  # in a log, this is the computer
        del members["type"]
    return (
        bool(words & _SPEECH or (words & _EXCHANGES and words & _PARTIES))
        or event_name.lower() in ("user", "human", "ai", "input", "output", "response")
        or any(key in attributes for key in _MODEL_KEYS)
        or _names_a_speaker(members)
    )


def _names_a_speaker(members: Mapping[str, Any]) -> bool:
    named = (members.get(key) for key in _SPEAKER_KEYS)
    return any(isinstance(name, str) and name.lower() in _SPEAKERS for name in named)


def _has_printed_messages(text: str) -> bool:
    return may_hold_messages(text) and _PRINTED_CONTENT.search(text) is not None
