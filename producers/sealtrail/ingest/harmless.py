"""The attributes and names that are known to hold no conversation. Other text is left out."""

import re
from functools import lru_cache
from typing import NamedTuple

from sealtrail.privacy.finders.vocabulary import word_set

MAX_KEY_CHARS = 200

# A key that ends in one of these words holds a label, such as `gen_ai.request.model` or `stopReason`.
_LABELS = word_set(
    """id ids uid uuid arn hash sha digest revision branch version model provider system type kind status
    state level severity code role mode format encoding language source decision event operation method
    protocol scheme transport url uri endpoint route path file filepath filename host hostname address port
    region zone env environment namespace cluster pod service component module logger function tool tools
    agent node platform arch runtime team tenant project ticket tier caller captured currency unit"""
)
# `name` and `reason` are labels only after one of these words. Alone, a name may be a person's.
_QUALIFIED = {
    "name": _LABELS
    | word_set(
        "otel scope events span call entity workflow task step sdk distro library container deployment"
    )
    | word_set("process executable thread server db collection queue topic os app job class metric"),
    "reason": word_set("finish stop"),
    "reasons": word_set("finish stop"),
    "text": word_set("severity"),
}
# Under these, even a number or an id may be what somebody said.
_SAID = word_set(
    """prompt prompts completion completions message messages content contents input inputs output outputs
    reply response answer question query result text instructions history transcript utterance choice
    choices parts said thinking reasoning"""
)
_COUNTS = word_set("token tokens count usage cost price")
# After `tool` or `function`, as in `ai.toolCall.args`.
_TOOL_DATA = word_set("args arguments parameters params input output result response")
# On a tool's span, these are the tool's too.
TOOL_SPAN_KEYS = word_set(
    """input.value output.value traceloop.entity.input traceloop.entity.output langfuse.observation.input
    langfuse.observation.output result output error exception.message exception.stacktrace"""
)
TOOL_SPAN_EVENTS = ("gen_ai.tool.message", "gen_ai.choice")  # Strands' arguments and result
SPAN_KIND_KEYS = ("openinference.span.kind", "traceloop.span.kind", "langfuse.observation.type")
_OPERATIONS = word_set(
    """span run running agent tool tools call chat completion embeddings content request workflow task step
    event execute invoke create handoff get post put patch delete head options select insert update http"""
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL = re.compile(r"[\w.:/@+*#%~$={}<>\[\]\\-]{1,256}", re.ASCII)
_MACHINE_MADE = re.compile(
    r"|true|false|-?\d{1,20}(?:\.\d{1,20})?|[0-9a-f]{16,128}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:[\d:.,+Z-]{2,30}",
    re.ASCII | re.IGNORECASE,
)


class Key(NamedTuple):
    """What an attribute's key says of its value."""

    is_said: bool
    is_label: bool
    is_name: bool
    is_tool_data: bool


def words_of(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=4096)
def read_key(parent: str, key: str) -> Key:
    words = ["", "", *words_of(parent), *words_of(key)]
    if words[-1] == "value":  # as in `input.value`
        words.pop()
    before, last = words[-2:]
    qualified = before in _QUALIFIED.get(last, ())
    is_label = (last in _LABELS or "tokens" in words[-2:]) and key != "system"  # alone, a system prompt
    return Key(
        is_said=last in _SAID and not qualified and _COUNTS.isdisjoint(words),
        is_label=qualified or is_label,
        is_name=qualified and last == "name",
        is_tool_data=last in _TOOL_DATA
        and (before in ("tool", "function") or words[-3:-1] == ["tool", "call"]),
    )


def is_label(text: str) -> bool:
    """One word of ASCII. Many other scripts write a whole sentence with no space."""
    return _LABEL.fullmatch(text) is not None


def is_machine_made(text: str) -> bool:
    """A number, a boolean, a UUID, a hash or a time, which may stand under any key."""
    return _MACHINE_MADE.fullmatch(text) is not None


def is_operation_name(text: str) -> bool:
    """Such as `ChatOpenAI`, `GET /orders` or `running 2 tools`. Some libraries name a span by its prompt."""
    parts = text.split(" ", 4)
    if len(parts) > 4 or not all(is_label(part.replace("'", "")) and part[-1] != ":" for part in parts):
        return False
    if len(parts) == 1:
        return True
    return not _OPERATIONS.isdisjoint(words_of(parts[-1]) + (words_of(parts[0]) if len(parts) < 4 else []))
