"""Values known by their name: in a field, or in text such as JSON, YAML, a header, a query or a flag."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from sealtrail.privacy import personal
from sealtrail.privacy.marks import Found, Kind
from sealtrail.privacy.names import Names, Role
from sealtrail.privacy.secrets import basic_password, is_reference
from sealtrail.privacy.view import AT_END, TAKEN, unescape

_MAX_REREAD_CHARS = 512  # a value that is no secret is searched for further labels, if it is this short
_LABEL = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?:
        (?P<quoted>["']\]?)\s{0,8}+(?:=>|:|=(?!=))\s*+
      | (?P<spaced>:[ ]?(?:str|string|SecretStr)[ ]=|[ \t]++:?=(?!=))[ \t]*+
      | \]?=(?!=)
      | (?P<colon>:)(?!:|//)[ \t]*+(?:[|>]-?\r?\n[ \t]++)?
      | (?P<tag>>)
    )|(?<![\w.-])(?P<flag>--?[A-Za-z][\w-]*+)(?:[ ]++(?![-<>|])|["'],[ ]?(?=["'][^-]))""",
    re.VERBOSE,
)
_WORDS_BEFORE = re.compile(r"(?:([A-Za-z]+) )?([A-Za-z]+) \Z")
_PAIR_BEFORE = re.compile(
    r"""(?i:name|key)["']?: ?["']?([\w.-]+)["']?,?\s+["']?\Z|(?i:name|key)":"([\w.-]+)","\Z"""
)
# A quote that a letter follows is inside the value, whatever escaping it had or lacked.
_STRING = (
    r"""(?P<quote>["'])(?P<inside>(?>(?:[^"'\\]++|\\.?|(?!(?P=quote))["']|["']["']?(?=[A-Za-z0-9]))*))"""
    r"(?P<closed>(?P=quote))?"
)
_QUOTED = re.compile(rf"[bfru]?{_STRING}", re.DOTALL)
_MEMBER = re.compile(rf"{_STRING}(?P<key>\s*:)?|(?P<number>\d[\d.]*+)|[\[\]{{}}]", re.DOTALL)
_ENDS_A_STRING = re.compile(r"""["'](?:\s|\Z|[,:;)\]}]+(?:["'\s]|\Z))""")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate|ntlm|bot|apikey|api-key|key) +(?=\S)")
_BARE = re.compile(
    r"""(?>(?:[^\s"'&;,\u3001\u3002]++|["'](?![\s,:;)\]}]|\Z)|[&;,](?![\s&"']|[\w. -]{1,40}=|\Z))+)"""
)
_LINE = re.compile(r"""(?>(?:[^\r\n"']++|["'](?![\s,:;)\]}]|\Z))+)""")
_PHRASE = re.compile(r"""[^\r\n,;&"}\]]++""")
_ELEMENT = re.compile(r"[^<]++(?=</|\Z)")
_NUMBER = re.compile(r"\+?[0-9(][0-9 ().-]{0,30}(?<![ .(-])")
_CODE = re.compile(
    r"[A-Za-z_][A-Za-z_.]*+(?:\(|\[|<)(?:[\w\"'$*]{0,40}+(?:[.,=()\]>\"']|\Z)|[)\]])|[\[{(|>](?:[\"'\]})]|\Z)"
    r"|(?:self|this|cls|args|os|process|env|config|settings|request|req|user|var|secrets)\.[A-Za-z_]"
    r"|(?i:none|null|nil|true|false|undefined|str|string|int|bool|bytes|any|secretstr|await|new|yes|no"
    r"|is|it|flag|must"
    r"|the|a|an|not|too|was|please|required|missing|invalid|incorrect|expired|to|and|or|for)[.:)\]]*\Z"
)
_ORDINARY = re.compile(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|.{0,5}|[~.]?/[\w./-]*|[^=]*\s.*", re.DOTALL)
# The name of a way to log in, as in {"auth": "oauth2"}. Any other word with a digit may be a password.
_METHOD_WORDS = (
    r"oauth|oidc|openid|connect|saml|sso|jwt|basic|digest|bearer|api|key|token|auth|aws|iam|sigv4|x509|m?tls"
    r"|ntlm|kerberos|ldap|scram|sha|256|512|client|credentials|service|account|authorization|code|pkce|2fa|mfa"
)
_METHOD = re.compile(rf"(?i)(?:(?:{_METHOD_WORDS})(?:[ _-]?v?[12](?:\.[01])?)?[ _-]?){{1,4}}")
_NO_SECRET: dict[Role, re.Pattern[str]] = {
    "credential": re.compile(r"[a-z]+(?:[_./-][a-z]+)*[_.-]?(?:v?\d{1,2}|\*)?\Z"),
    "pwd": re.compile(r"[/~.]|[A-Z]:\\"),
    "pin": re.compile(r"(?!\d{4,8}\Z)"),
    "key": re.compile(r"(?!(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=_-]{16,}\Z)"),
}
_DIGITS: dict[Kind, range] = {"phone": range(7, 16), "card": range(12, 20), "my_number": range(12, 13)}


def judge(role: Role, value: str, start: int, end: int, *, cut: bool = False) -> Found | None:
    """What to replace of a named value that stands at start:end. `cut` says that its end may be missing."""
    if role in ("password", "token", "credential", "pwd", "pin", "key"):
        return _secret(role, value, start, end)
    if not value.strip(TAKEN + " "):
        return None
    if role == "personal":
        kind, normal = personal.identifier_of(value)
        return Found(start, end, kind, "" if cut else normal)
    if role == "email":  # a whole one is found by its shape
        return Found(start, end, "email") if cut and re.fullmatch(r"[\w.+-]+", value) else None
    if role == "iban":
        iban = personal.normal_iban(value)
        is_iban = re.fullmatch(r"[A-Z]{2}\d\d[A-Z0-9]{1,30}", iban)
        return Found(start, end, "iban", "" if cut else iban) if is_iban else None
    if not _NUMBER.fullmatch(value.rstrip(" .(-")):
        return None
    digits = personal.normal_phone(value) if role == "phone" else personal.digits_of(value)
    if cut or len(digits) in _DIGITS[role]:
        return Found(start, end, role, "" if cut else digits)
    return None


def quoted_values(text: str, names: Names) -> Iterator[Found]:
    """These are read before escapes are decoded, while it is still clear where each ends."""
    position = 0
    for label, role in _labels(text, names):
        start = label.end()
        if start < position or label["tag"]:
            continue
        if label["quoted"] and text.startswith(("[", "{"), start):
            if role in ("password", "personal") or text[start] == "[":
                position, members = _members(text, start, role)
                yield from members
        elif (label["quoted"] or not _ENDS_A_STRING.match(text, start)) and (
            string := _QUOTED.match(text, start)
        ):
            found = _judge_string(role, string)
            if found or string.end() - start > _MAX_REREAD_CHARS:
                position = string.end()
            if found:
                yield found


def bare_values(text: str, names: Names) -> Iterator[Found]:
    position = 0
    for label, role in _labels(text, names):
        start = label.end()
        if start < position or text.startswith(('"', "'"), start) or _QUOTED.match(text, start, start + 2):
            continue
        if label["quoted"] and text.startswith(("[", "{"), start):
            continue
        end = _bare_end(text, label, role)
        value = text[start:end]
        if end - start > _MAX_REREAD_CHARS:
            position = end
        if not value or _is_code(text, label, value, names):
            continue
        in_query = text.endswith(("?", "&"), 0, label.start()) and not _SCHEME.match(value)
        cut = role == "phone" and len(value) < 7 and bool(AT_END.match(text, end))
        if found := judge(role, unquote(value) if in_query else value, start, end, cut=cut):
            position = end
            yield found


def _labels(text: str, names: Names) -> Iterator[tuple[re.Match[str], Role]]:
    for label in _LABEL.finditer(text):
        name, start = label["name"] or label["flag"], label.start()
        role = names.role_of(name)
        if name.lower() == "value" and (pair := _PAIR_BEFORE.search(text, max(0, start - 100), start)):
            role = names.role_of(pair[1] or pair[2])
        elif not role and label["name"] and (words := _words_before(text, start)):  # as in "API key: ..."
            role = names.role_of(f"{words[2]} {name}") or names.role_of(words[0] + name)
        if role and (not label["tag"] or text.endswith("<", 0, start)):
            yield label, role


def _words_before(text: str, start: int) -> re.Match[str] | None:
    return _WORDS_BEFORE.search(text, max(0, start - 32), start) if text.endswith(" ", 0, start) else None


def _bare_end(text: str, label: re.Match[str], role: Role) -> int:
    start, before = label.end(), text[max(0, label.start() - 16) : label.start()]
    name = (label["name"] or "").lower()
    opens_line = label["colon"] and (label.start() == 0 or before.rstrip(" ").endswith("\n"))
    if label["tag"]:
        pattern = _ELEMENT
    elif role in _DIGITS:
        pattern = _NUMBER
    elif role == "personal" and label["colon"]:
        pattern = _PHRASE
    elif label["colon"] and name.endswith(("cookie", "authorization")) and _is_header(text, start):
        pattern = _LINE
    elif opens_line and role == "password" and not _CODE.match(_first_word(text, start)):
        pattern = _LINE  # a passphrase in YAML
    else:
        pattern = _BARE
        if role == "token" and (scheme := _SCHEME.match(text, start)):
            start = scheme.end()
    match = pattern.match(text, start)
    if not match:
        return label.end()
    value = match[0].rstrip()
    if pattern is _BARE and not any(bracket in value for bracket in "([{"):
        value = value.rstrip(")]}`")
    return start + len(value)


def _first_word(text: str, start: int) -> str:
    return text[start : start + 64].split("\n")[0].split(" ")[0].rstrip(",;\r")


def _is_header(text: str, start: int) -> bool:
    """A cookie or a signed request, which runs to the end of its line."""
    return "=" in _first_word(text, start).rstrip("=\"'") or text.startswith(
        ("Digest ", "AWS4-", "OAuth "), start
    )


def _is_code(text: str, label: re.Match[str], value: str, names: Names) -> bool:
    if _CODE.match(value):
        return True
    is_expression = (
        label["spaced"] or label["quoted"] or text.startswith((",", ")"), label.end() + len(value))
    )
    is_variable = re.fullmatch(r"[A-Za-z_.]+", value) and names.role_of(value)
    return bool(is_expression and is_variable)  # as in login(password=password)


def _members(text: str, start: int, role: Role) -> tuple[int, list[Found]]:
    """Every value in the list or object that opens here, and where it ends."""
    depth, found = 0, []
    for member in _MEMBER.finditer(text, start):
        if member["number"]:
            found.append(judge(role, member[0], *member.span()))
        elif not member["quote"]:
            depth += 1 if member[0] in "[{" else -1
        elif not member["key"]:
            found.append(_judge_string(role, member))
        if not depth:
            return member.end(), list(filter(None, found))
    return len(text), list(filter(None, found))


def _judge_string(role: Role, string: re.Match[str]) -> Found | None:
    return judge(role, unescape(string["inside"]), *string.span("inside"), cut=not string["closed"])


def _secret(role: Role, value: str, start: int, end: int) -> Found | None:
    scheme = _SCHEME.match(value) if role == "token" or value.startswith("Bearer ") else None
    if scheme:
        start, value = start + scheme.end(), value[scheme.end() :]
        value = (scheme[0].lower().startswith("basic") and basic_password(value)) or value
    if is_reference(value) or (role in _NO_SECRET and _NO_SECRET[role].match(value)):
        return None
    if (
        role in ("token", "credential")
        and not scheme
        and "PRIVATE KEY" not in value
        and (_ORDINARY.fullmatch(value) or _METHOD.fullmatch(value))
    ):
        return None
    return Found(start, end, "secret", value)
