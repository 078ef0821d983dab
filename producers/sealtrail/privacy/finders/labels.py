"""Values that stand right after their name in a text: `password=...`, `Date of birth: ...`, `--token ...`."""

import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

from sealtrail.privacy.finders.field_names import SECRET_MEANINGS, FieldNames
from sealtrail.privacy.finders.formats.brackets import STRING
from sealtrail.privacy.finders.named_values import NUMBER, judge, scheme_length
from sealtrail.privacy.finders.normalized_text import AT_END, unescape
from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.finders.person_names import SURNAME_FIRST, WRITTEN_NAME
from sealtrail.privacy.finders.randomness import holds_random, is_word
from sealtrail.privacy.finders.scopes import PERSON_SIGNS
from sealtrail.privacy.finders.source_code import is_expression, is_plain_data, is_prose, is_variable
from sealtrail.privacy.finders.vocabulary import Meaning
from sealtrail.privacy.marks import Found

_MAX_REREAD_CHARS = 512  # a value that is no secret is searched for further labels, if it is this short
# In order: `"name":`, `name == "`, `name => "`, `name = `, `name=`, `Name:` and `--name `.
_LABEL = lazy_pattern(
    r"""(?<![\w.-])(?=[\w.-])(?:(?P<name>[\w.-]++)(?:
        (?P<quoted>["']\]?)\s{0,8}+(?:=>|:|=(?!=))\s*+
      | (?P<compared>(?:["']\])?(?:[ ]?[=!]==?[ ]?|[ ](?i:i?like[ ]|in[ ]\())(?=["']))
      | \]?[ ]?=>[ ]?(?=["'])|\][ ]=>[ ]|\)=\(
      | (?P<spaced>:[ ]?&?(?:str|string|String|SecretStr)[ ]=|[ \t]++[:?]?=(?!=)>?|:=)[ \t]*+
      | \]?=(?!=(?!\S{16}))(?:[ ](?=\S++\r?(?:\n|\Z)))?
      | (?P<colon>(?:[ ]?\([\w /-]{1,20}\)|[ ]?\#)?(?:[*`]{1,2}|</\w{1,6}>|[ ]{1,30}+(?=:[ ]))?:(?!:|//)
            (?:\*\*?(?=[ ])|</\w{1,6}>)?|\u3011:?|\u300d(?![\u3041-\u3096]):?)[ \t]*+
    )|(?P<flag>--?[A-Za-z][\w-]*+)(?:[ ]++(?:\\\r?\n[ \t]*+)?(?![-<>|])|["'],[ ]?(?=["'][^-])))""",
    re.VERBOSE,
)
# A word with one of these meanings may end a longer label, as in "API key:" and "IP address:".
_MAY_BE_PART = (None, "any_name", "random", "address")
# A parser compares its `token` with many a text, and none is a secret.
_COMPARED_IN_CODE = (SECRET_MEANINGS - {"password"}) | {"person", "any_name"}
_WORDS_BEFORE = lazy_pattern(r"(?:([A-Za-z']+) )?([A-Za-z']+) \Z")
_PAIR_BEFORE = lazy_pattern(r"""(?i:name|key)["']? ?[:=] ?["']?([\w.-]+)["']?,?\s*["']?\Z""")
_QUOTED = lazy_pattern(rf"""[bfru@]?(?:""(?="[^"\s,])|''(?='[^'\s,]))?{STRING}""", re.DOTALL)
_ENDS_A_STRING = lazy_pattern(r"""["'`](?:\s|\Z|[,:;)\]}]+(?:["'\s]|\Z))""")
_INNER_QUOTE = r"""["'](?![\s,:;)\]}]|\Z)"""
_WORD = lazy_pattern(rf"""(?>(?:[^\s"'&;,\u3001\u3002]++|{_INNER_QUOTE})*)""")
_LINE = lazy_pattern(rf"""(?>(?:[^\r\n"' ]++|[ ](?!\#[ ])|{_INNER_QUOTE})*)""")
_NEXT_PAIR = lazy_pattern(r"[&;,](?P<name>[\w.\[\]-]{1,40}(?: \w{1,20})?)[=:]")
_ENDS_A_VALUE = lazy_pattern(r"""[&;,](?:[\s"']|\Z)|&&\s""")
_OPENS_A_LINE = lazy_pattern(r"(?:\A|\n)[ \t]*(?:[-*] )?(?:export )?\**\Z")
_SETTING_LINE = lazy_pattern(r"^[A-Z][A-Z0-9_]*=", re.MULTILINE)

_TYPE = lazy_pattern(r"[A-Z][A-Za-z.]{1,60}+(?: [|=] |[,;)\[<]| \{)")

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# 03/05/1980, 3rd of May 1980, May 3, 1980, 1980年5月3日, 19800503, or a year alone.
_DATE = (
    rf"\d{{1,4}}([./-])(?:\d\d?|{_MONTH})\1\d{{1,4}}|{_DAY} (?:of )?{_MONTH},? \d{{4}}"
    rf"|{_MONTH} {_DAY},? \d{{4}}"
    r"|(?:[明大昭平令][治正和成])?[\d元]{1,4}年 ?\d\d?月 ?\d\d?日|(?:19|20)\d\d(?:\d{4}"
    r"|[-/][\d/-]{0,4}\Z)?(?!\w)"
)
# A word with a digit, and any groups of digits after it: #C-1001, AB 12 34 56 C.
_ID = (
    r"#?(?=[A-Za-z0-9_.|-]{0,60}\d|[A-Z]{2} \d)[A-Za-z0-9][A-Za-z0-9_.|-]{0,80}(?: \d{2,6}){0,4}"
    r"(?: [A-D]\b)?(?<![.|-])(?![A-Za-z0-9(\[@])"
)
# To the end of the line, the sentence, or the next label. "St." and "Apt." end no sentence.
_PHRASE = (
    r"""(?>(?:(?![ ,]++[^\s:,]{1,30}+(?: \w{1,10}+)?:|(?<=\w{5})\.(?:\s|\Z)|です)[^\r\n;"""
    r"""|"'}\]<\u3002]|'(?=\w)){1,200})"""
)
# The lines of an address that starts under its label.
_ADDRESS_LINES = lazy_pattern(
    r"""\r?\n[ \t]*+((?:\s{0,16}+(?![a-z_])[\w\0\u3012][\w\0 ,.#'/-]{2,80}+(?=[\r\n"]|\Z)){1,5})"""
)
_LOWER_CASE_NAME = lazy_pattern(r"""[a-z]{2,20}+(?: [a-z]{2,20}+)?(?=[\r\n"]|\Z| \w+=)""")
_TEST_RESULT = lazy_pattern(r"PASS: +(?:[Tt]est|Example|Benchmark|Fuzz)")
# How a bare value of each kind is written. It shows where the value ends, and keeps code out.
_WRITTEN: dict[Meaning, re.Pattern[str]] = {
    "name": lazy_pattern(rf"{SURNAME_FIRST}|{WRITTEN_NAME}"),
    "any_name": lazy_pattern(WRITTEN_NAME),
    "person": lazy_pattern(rf"{SURNAME_FIRST}|{WRITTEN_NAME}|{_ID}"),
    "birth_date": lazy_pattern(_DATE),
    "postcode": lazy_pattern(
        r"\u3012? ?(?:\d{3,7}(?:-\d{3,4})?(?: [A-Z]{2})?|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z][A-Z\d])(?![A-Za-z0-9])"
    ),
    "address": lazy_pattern(rf"(?=[^\n]{{0,60}}[\d,]|[^\0-\x7f])(?![a-z_\[{{(]){_PHRASE}"),
    "address_part": lazy_pattern(rf"(?![a-z_\[{{(]){_PHRASE}"),
    "personal": lazy_pattern(r"""[^\r\n,;&"}\]]++"""),
    "iban": lazy_pattern(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){1,30}"),
    **dict.fromkeys(("phone", "card", "my_number"), NUMBER),
    **dict.fromkeys(("national_id", "passport", "account", "payment", "user_id"), lazy_pattern(_ID)),
}


class Labels:
    """The telling labels of a text. Two rules read them, and the text is often the same for both."""

    def __init__(self, names: FieldNames) -> None:
        self.names = names
        self._text = ""
        self._labels: list[tuple[re.Match[str], Meaning]] = []

    def of(self, text: str) -> list[tuple[re.Match[str], Meaning]]:
        if text is not self._text:
            self._text, self._labels = text, list(_labels(text, self.names))
        return self._labels


def quoted_values(text: str, labels: Labels) -> Iterator[Found]:
    """These are read before escapes are decoded, while it is still clear where each ends."""
    if not any(quote in text for quote in "\"'`"):
        return
    position = 0
    for label, meaning in labels.of(text):
        start = label.end()
        if start < position or (not label["quoted"] and _ENDS_A_STRING.match(text, start)):
            continue
        if string := _QUOTED.match(text, start):
            if string["quote"] == "`" and is_expression(string["inside"]):  # code, in Markdown
                continue
            found = judge(
                meaning, unescape(string["inside"]), *string.span("inside"), cut=not string["closed"]
            )
            if found or string.end() - start > _MAX_REREAD_CHARS:
                position = string.end()
            if found:
                yield found


def bare_values(text: str, labels: Labels) -> Iterator[Found]:
    position, names = 0, labels.names
    for label, meaning in labels.of(text):
        start = label.end()
        if start < position or _QUOTED.match(text, start, start + 2):
            continue
        if label["quoted"] and text.startswith(("[", "{"), start):
            continue
        if meaning in SECRET_MEANINGS:
            end = _secret_end(text, label, meaning)
            found = _bare_secret(text, label, meaning, end, names)
        else:
            found = _bare_personal(text, label, meaning, names)
            end = start
        if found or end - start > _MAX_REREAD_CHARS:
            position = found.end if found else end
        if found:
            yield found


def bare_value(text: str, meaning: Meaning, start: int, end: int) -> Found | None:
    """The personal value that starts here, if it is written as values of its kind are."""
    written = _WRITTEN[meaning].match(text, start, end) if meaning in _WRITTEN else None
    value = written[0].rstrip(" ,.") if written else ""
    if not value or is_expression(value):
        return None
    end = start + len(value)
    if meaning == "person" and value.isalpha() and re.match(r" [a-z]+[ .?]", text[end : end + 24]):
        return None  # a line of a dialogue, as in "Customer: Where is my order?"
    is_cut = meaning == "phone" and len(value) < 7 and bool(AT_END.match(text, end))
    return judge(meaning, value, start, end, cut=is_cut)


def _labels(text: str, names: FieldNames) -> Iterator[tuple[re.Match[str], Meaning]]:
    for label in _LABEL.finditer(text):
        name, start = label["name"] or label["flag"], label.start()
        meaning = names.meaning_of(name)
        if not meaning and text[start - 1] != " " and name.lower() != "value":  # as most labels are
            continue
        if name.lower() == "value" and (pair := _PAIR_BEFORE.search(text, max(0, start - 100), start)):
            meaning = names.meaning_of(pair[1])
        elif (
            (label["colon"] or label["quoted"])
            and meaning in _MAY_BE_PART
            and (words := _words_before(text, start))
        ):
            meaning = names.meaning_of(words[0] + name)
            meaning = meaning or names.meaning_of(f"{words[2]} {name}")
        if meaning == "any_name" and label["colon"] and _amid_personal_data(text, label, names):
            meaning = "person"
        if label["compared"] and meaning in _COMPARED_IN_CODE:
            continue
        if meaning and meaning not in ("exempt", "locality"):
            yield label, meaning


def _amid_personal_data(text: str, label: re.Match[str], names: FieldNames) -> bool:
    """As in "Name: Zed Quill, DOB: ...". Where each has a line of its own, `outlines` sees that."""
    line = text[label.end() : label.end() + 160].partition("\n")[0]
    return any(names.meaning_of(name) in PERSON_SIGNS for name in re.findall(r"[,;|] ?([\w -]{1,30}):", line))


def _words_before(text: str, start: int) -> re.Match[str] | None:
    return _WORDS_BEFORE.search(text, max(0, start - 32), start) if text.endswith(" ", 0, start) else None


def _bare_personal(text: str, label: re.Match[str], meaning: Meaning, names: FieldNames) -> Found | None:
    start = label.end()
    if _in_query(text, label) or (meaning == "personal" and not label["colon"]):
        end = _word_end(text, label, start)
        value = text[start:end]
        return None if is_expression(value) else judge(meaning, unquote_plus(value), start, end)
    labels_a_person = label["colon"] and meaning in ("name", "any_name", "person")
    if labels_a_person and re.match(r"\w+ [|=] ", text[start : start + 64]):
        return None  # a type, as in `name: str | None`
    labels_an_address = label["colon"] and meaning in ("address", "address_part")
    if labels_an_address and (lines := _ADDRESS_LINES.match(text, start)):
        has_number = re.search(r"[\d\0]", lines[1])
        return judge("address_part", lines[1], *lines.span(1)) if has_number else None
    if (
        meaning == "name"
        and not (label["spaced"] or label["quoted"])
        and (name := _LOWER_CASE_NAME.match(text, start))
    ):
        is_data = is_plain_data(name[0], names) and name[0] not in label[0].lower()
        return judge(meaning, name[0], *name.span()) if is_data else None
    found = bare_value(text, meaning, start, len(text))
    if found is None or label["colon"] or meaning == "personal":
        return found
    # After `=`, a short number is a test's or a default, and a lone word a variable.
    value = text[found.start : found.end]
    is_code = (len(value) < 3 and not value.istitle()) or (
        is_variable(value) and (label["spaced"] or label["quoted"] or value.isupper())
    )
    return None if is_code or re.match(r"\.\w", text[found.end : found.end + 2]) else found


def _in_query(text: str, label: re.Match[str]) -> bool:
    return text.endswith(("?", "&"), 0, label.start()) and label[0].endswith("=")


def _bare_secret(
    text: str, label: re.Match[str], meaning: Meaning, end: int, names: FieldNames
) -> Found | None:
    start = label.end()
    value = text[start:end]
    if not value or _is_code(text, label, value, names):
        return None
    is_encoded = _in_query(text, label) and not scheme_length(meaning, value)
    return judge(meaning, unquote(value) if is_encoded else value, start, end)


def _secret_end(text: str, label: re.Match[str], meaning: Meaning) -> int:
    start = label.end()
    if meaning in ("authorization", "cookie", "token"):
        line = _match_text(_LINE, text, start, _MAX_REREAD_CHARS)
        scheme = scheme_length(meaning, line)
        has_parameters = re.match(r"[\w.-]+=(?![=\s]|\Z)", line[scheme:])
        is_header = scheme or (label["colon"] and meaning != "token")
        if has_parameters and is_header:  # cookies, or a signed request
            quoted_too = r"""(?>(?:[^\r\n"'=]++|="[^"\r\n]*+"|=|""" + _INNER_QUOTE + ")*)"
            return start + len(_match_text(re.compile(quoted_too), text, start).rstrip())
        start += scheme
    end = _word_end(text, label, start)
    more_follows = text.startswith((" ", ", ", "; "), end)
    if meaning == "password" and more_follows and _takes_its_line(text, label, end):
        line = _match_text(_LINE, text, start).rstrip()
        return start + len(line) if not is_prose(line) or not holds_random(text[start:end]) else end
    return end


def _takes_its_line(text: str, label: re.Match[str], word_end: int) -> bool:
    """A passphrase does, in YAML or a file of settings. In `PGPASSWORD=x psql` a command follows."""
    if not _OPENS_A_LINE.search(text, max(0, label.start() - 40), label.start()) or label["flag"]:
        return False
    if is_expression(text[label.end() : word_end]):
        return False
    if label["colon"] or label["spaced"]:
        return True
    rest = _match_text(_LINE, text, word_end, _MAX_REREAD_CHARS)
    neighbours = _SETTING_LINE.findall(text, max(0, label.start() - 200), word_end + len(rest) + 80)
    return len(neighbours) > 1 and not re.search(r" -|[=/\\&|]", rest)


def _word_end(text: str, label: re.Match[str], start: int) -> int:
    """A value runs on through `&`, `;` and `,`, unless the next setting starts there."""
    separator = text[label.start() - 1 : label.start()].replace("?", "&")
    is_variable_name = (label["name"] or "").isupper()
    end = start + len(_match_text(_WORD, text, start))
    while text.startswith(("&", ";", ","), end) and not _ENDS_A_VALUE.match(text, end):
        if pair := _NEXT_PAIR.match(text, end):
            name = pair["name"]
            reads_as_name = is_word(re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", name)[0])
            if text[end] == separator or (reads_as_name and name.isupper() >= is_variable_name):
                break
            if not is_variable_name and re.match(r"\w{1,3}=\w{0,5}(?![^\s&\"'])", text[end + 1 : end + 12]):
                break
        end += 1 + len(_match_text(_WORD, text, end + 1))
    value = text[start:end]
    if not _OPENS_A_LINE.search(text, max(0, label.start() - 40), label.start()):
        while value.endswith((")", "]", "}", "`")) and not any(bracket in value for bracket in "([{"):
            value = value.rstrip(")]}`")
    return start + len(value)


def _is_code(text: str, label: re.Match[str], value: str, names: FieldNames) -> bool:
    if is_expression(value) or _TEST_RESULT.match(text, label.start()):
        return True
    if " " in value and is_prose(value):
        return "=" not in value.split()[0][:-1] and not scheme_length("authorization", value)
    if holds_random(value):
        return False
    if value.startswith("=") or (
        value.startswith(("[", "(", "{", "!", "+")) and (label["spaced"] or label["quoted"])
    ):
        return True
    end, name = label.end() + len(value), label["name"] or ""
    if label["colon"] and _TYPE.match(text, label.end()):
        return True
    if (argument := re.match(r"([A-Za-z_.]+)\)[.,:\[)]", value)) and names.meaning_of(argument[1]):
        return True
    if not is_variable(value):
        return False
    in_a_sentence = label["colon"] and _words_before(text, label.start()) and text.startswith(" ", end)
    if in_a_sentence and len(value) < 6 and value.islower():
        return True
    if label["quoted"]:  # data would have its value in quotes too
        return True
    is_argument = text.startswith((",", ")", ";", " }"), end)
    if names.meaning_of(value):  # as in login(password=password)
        return bool(is_argument or label["spaced"] or ("." in value and not name.isupper()))
    is_compound = re.search(r"[_.]|[a-z][A-Z]", value) is not None
    if label["spaced"] and (
        "." in name
        or ("." in value and "_" in value)
        or text.endswith(("  ", "\t", "const ", "let ", "var "), 0, label.start())
    ):
        return is_compound or len(value) < 6
    return is_argument and is_compound and not text.endswith(";", 0, label.start())


def _match_text(pattern: re.Pattern[str], text: str, start: int, max_chars: int | None = None) -> str:
    match = pattern.match(text, start, len(text) if max_chars is None else start + max_chars)
    return match[0] if match else ""
