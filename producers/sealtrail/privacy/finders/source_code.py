"""Tells a value that stands without quotes from the code or prose that often follows the same label."""

import re

from sealtrail.privacy.finders.field_names import FieldNames
from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.finders.randomness import holds_random

_OBJECTS = (
    "self|this|cls|args|opts|options|os|process|env|config|conf|cfg|settings|request|req|user|var"
    "|local|secrets"
)
# getenv("KEY"), $_POST[, AuthConfig, an opening bracket, or self.password.
_EXPRESSION = lazy_pattern(
    r"(?:[a-z_$][\w$]*+|[A-Z]\w*+(?=[.(\[<](?![0-9]{2})))(?:(?:\??\.|::|->)[A-Za-z_]\w*+){0,8}[(\[<]"
    r"(?:[\w$*&]{0,80}+(?:[.,=()\[\]>\"'` ]|\Z)|[)\]{])"
    r"|\$_[A-Z]++\[|[a-z_]++\[[\w-]{0,40}+:\w{0,40}+\]"
    r"|_?[A-Z][A-Za-z]{1,60}(?:Config|Options|Settings|Types?|Credential|Provider|Model|Header)(?![^\s,;)])"
    rf"|(?:[\[{{(]|[|>][+-]?)(?:[\"'\]}})\s]|\Z)|[!*&]?(?:{_OBJECTS})\.[A-Za-z_]"
)
_KEYWORD = lazy_pattern(
    r"(?i:none|null|nil|true|false|undefined|str|string|int|integer|number|bool|boolean|bytes|any|secretstr"
    r"|object|dict|list|float|optional|await|new|lambda|function|async|typeof|yes|no|is|it|flag|must|inherit"
    r"|the|a|an|not|too|was|please|required|missing|invalid|incorrect|expired|to|and|or|for|if|\.\.\.)"
    r"[.,:;?)\]}]*(?:\s|\Z)"
)
_VARIABLE = lazy_pattern(r"[$@]?[A-Za-z_]+\d?(?:(?:\??\.|::|->)[A-Za-z_]\w*)*[!?]?")
_PROSE = lazy_pattern(
    r"(?i)(?<!\S)(?:the|an?|of|to|for|is|if|or|with|used|when|that|this|will|be|your|=|\|)(?!\S)"
)


def is_expression(value: str) -> bool:
    """A call, an attribute of a well-known object, a type or a keyword. `Summer(x8Kq2mZp0aLw)` is none."""
    if _KEYWORD.match(value):
        return True
    if not _EXPRESSION.match(value):
        return False
    # A key inside quotes is found by the name near it, and the call around it stays.
    return not holds_random(re.split("[\"'`]", value[:256])[0])


def is_variable(value: str) -> bool:
    return _VARIABLE.fullmatch(value) is not None and not holds_random(value)


def is_prose(value: str) -> bool:
    """As a docstring has it: "password: Key used to open the vault"."""
    return _PROSE.search(value[:256]) is not None


def is_plain_data(value: str, names: FieldNames) -> bool:
    """Of a bare value in an object or list, which has no label right before it to go by."""
    if (
        not value
        or is_expression(value)
        or is_prose(value)
        or re.search(r"[,;({:]\Z|\A(?:def|import|from|return|const) ", value)
    ):
        return False
    return not (is_variable(value) and (re.search(r"[_.]", value) or names.meaning_of(value)))
