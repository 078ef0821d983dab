"""Decides whether a value is what its name says, and which part of it to replace."""

import re

from sealtrail.privacy.finders import personal
from sealtrail.privacy.finders.field_names import SECRET_MEANINGS, FieldNames
from sealtrail.privacy.finders.normalized_text import TAKEN
from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.finders.person_names import is_common_name, is_personal_login, is_written_like_a_name
from sealtrail.privacy.finders.randomness import holds_random, is_random
from sealtrail.privacy.finders.secrets import basic_password, is_reference
from sealtrail.privacy.finders.vocabulary import Meaning
from sealtrail.privacy.marks import Found, Kind

MAX_PERSONAL_CHARS = 512  # a longer value is a document, whatever its name says
NUMBER = lazy_pattern(r"\+?[0-9(][0-9 ().-]{0,30}(?<![ .(-])")
DIGITS: dict[Meaning, range] = {"phone": range(7, 16), "card": range(12, 20), "my_number": range(12, 13)}

_KNOWN_SCHEME = lazy_pattern(r"(?i:bearer|basic|token|digest|negotiate|ntlm|bot|apikey|api-key|key) +(?=\S)")
_ANY_SCHEME = lazy_pattern(r"[A-Za-z][A-Za-z0-9_-]{1,31} +(?![-=<>] |-\w\w?\b|--)(?=\S)")
# A colour, one word, up to five characters, a path, or a phrase.
_ORDINARY = lazy_pattern(
    r"#\w{6}|[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|.{0,5}|[~.]{0,2}/[\w./-]*|[^=]*\s.*", re.DOTALL
)
# The name of a way to log in, as in {"auth": "oauth2"}. Any other word with a digit may be a password.
_METHOD_WORDS = (
    r"oauth|oidc|openid|connect|saml|sso|jwt|basic|digest|bearer|api|key|token|auth|aws|iam|sigv4|x509|m?tls"
    r"|ntlm|kerberos|ldap|scram|sha|256|512|client|credentials|service|account|authorization|code|pkce|2fa|mfa"
    r"|none|password|public|ssh|http|header|user|azure|ad|gcp|google|github|managed|identity|md5|plain|sasl"
)
_METHOD = lazy_pattern(rf"(?i)(?:(?:{_METHOD_WORDS})(?:[ _-]?v?[12](?:\.[01]a?)?)?[ _+-]?){{1,4}}")
_NO_SECRET: dict[Meaning, re.Pattern[str]] = {
    "credential": lazy_pattern(r"[a-z]+(?:[_./-][a-z]+)*[_.-]?(?:v?\d{1,2}|\*)?\Z"),
    "pwd": lazy_pattern(r"[/~.]|[A-Z]:\\"),
    "pin": lazy_pattern(r"(?!\d{3,4}[ -]?\d{1,4}\Z|(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9-]{6,24}\Z)"),
}
# As a package's manifest has it: "next-auth": "^4.24.5".
_VERSION = lazy_pattern(r"(?:[~^]|[<>=~]=?|v)?\d{1,4}(?:\.[\dx*]{1,4}){1,2}(?:-[a-z]{1,8}[.\d]{0,6})?")
_KEY_SHAPE = lazy_pattern(r"(?:\w{1,12}:)?[^\s/.:]*(?:[/.:][^\s/.:]*){0,4}")
# These look random and are no keys: a UUID, a file, a digest, a path or a URL.
_NO_KEY = lazy_pattern(r"[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-.*|.*\.[a-z]{2,4}|sha\d+[:-].*|[a-z_-]{4,}/.*|.*://.*")
_KEY_FILE = lazy_pattern(
    r"[\w.~/-]+\.(?:pem|key|p8|p12|pfx|jks|gpg|asc|json|txt)|(?:~|\.\.?|/(?:etc|run|home|var|tmp))/[\w./-]+"
)
_PLACEHOLDER = lazy_pattern(
    r"(?i)none|null|nil|n/?a|unknown|undefined|true|false|me|self|current|str|string|int|integer|number|text"
    r"|uuid|date|object|required|optional|asc|desc|-?[01]|\W*|<[\w -]*>|[:@]\w+|\$\d|%\(\w+\)s"
)
_KINDS: dict[Meaning, Kind] = {
    "name": "name",
    "address": "address",
    "address_part": "address",
    "postcode": "address",
    "birth_date": "birth_date",
    "national_id": "national_id",
    "passport": "passport",
    "account": "account",
    "payment": "payment",
    "user_id": "user_id",
}
_HAS_DIGIT = lazy_pattern(r"\d")
# What a whole value must hold to be what its name says. A meaning with no entry takes any value.
_SIGNS: dict[Meaning, re.Pattern[str]] = {
    "name": lazy_pattern(
        r"\A(?!.*(?:[{}/\\]|\.[a-z_]{2,}\Z)|\d+\Z|[a-z]+_[a-z_]+\Z)"
    ),  # no file, module or variable
    "address": lazy_pattern(r"\A(?!\S*(?:://|@|\0))(?:.*\w,?\s+\w|.*[^\0-\u2fff])", re.DOTALL),
    "postcode": lazy_pattern(r"\A\W?(?=.*\d)[\w -]{3,10}\Z"),
    "birth_date": lazy_pattern(r"\d|[年月]"),
    "national_id": lazy_pattern(r"\d.*\d.*\d"),
    "passport": lazy_pattern(r"\d.*\d.*\d"),
    "account": lazy_pattern(r"\d.*\d.*\d|\A[a-z]{2,6}_(?=.*[A-Z\d])\w{8}"),
    "payment": lazy_pattern(
        r"\A(?!\d+\.\d|\d{1,3}\Z|.*[$€£¥])(?:.*\d.*\d.*\d|[a-z]{2,6}_(?=.*[A-Z\d])\w{8})"
    ),
}
_NAMES = FieldNames()


def judge(meaning: Meaning, value: str, start: int, end: int, *, cut: bool = False) -> Found | None:
    """What to replace of a named value that stands at start:end. `cut` says that its end may be missing."""
    if meaning in SECRET_MEANINGS:
        return _secret(meaning, value, start, end)
    if meaning in ("exempt", "locality") or not value.strip(TAKEN + " "):
        return None
    if meaning == "personal":
        kind, normal = personal.identifier_of(value)
        return Found(start, end, kind, "" if cut else normal)
    if meaning in ("email", "iban") or meaning in DIGITS:
        return _shaped(meaning, value, start, end, cut)
    if len(value) > MAX_PERSONAL_CHARS or not (named := _named_kind(meaning, value.strip(), cut)):
        return None
    return Found(start, end, named) if cut else personal.found_as(named, value, start, end)


def scheme_length(meaning: Meaning, value: str) -> int:
    """How many characters of the value are a scheme, such as "Bearer ", which stays."""
    if meaning in ("token", "authorization") or value.startswith("Bearer "):
        if known := _KNOWN_SCHEME.match(value):
            return known.end()
        other = _ANY_SCHEME.match(value) if meaning == "authorization" else None
        if other and not is_random(other[0].strip(), 10):
            credential = value[other.end() :].split(maxsplit=1)[0].rstrip("\"',.")
            is_word = re.fullmatch(r"[A-Za-z]?[a-z]{0,14}", credential)
            return 0 if is_word and " " in value[other.end() :].strip() else other.end()
    return 0


def _secret(meaning: Meaning, value: str, start: int, end: int) -> Found | None:
    if scheme := scheme_length(meaning, value):
        is_basic, is_known = value.lower().startswith("basic "), _KNOWN_SCHEME.match(value)
        start, value = start + scheme, value[scheme:]
        if not is_known and re.fullmatch(r"[a-z]{1,8}|required|\w+ed", value):  # as in "not required"
            return None
        value = (is_basic and basic_password(value)) or value
    if is_reference(value) or (_KEY_FILE.fullmatch(value) and not holds_random(value)):
        return None
    if meaning != "password" and _VERSION.fullmatch(value):
        return None
    if meaning == "random":
        is_secret = _is_key(value)
    elif (
        meaning == "password"
        or scheme
        or "PRIVATE KEY" in value
        or (meaning not in ("pwd", "pin") and not re.search(r"\s", value) and holds_random(value))
    ):
        is_secret = True
    elif meaning in _NO_SECRET and _NO_SECRET[meaning].match(value):
        is_secret = meaning == "pwd" and is_random(value)
    else:
        is_secret = meaning in ("pwd", "pin") or not (_ORDINARY.fullmatch(value) or _METHOD.fullmatch(value))
    return Found(start, end, "secret", value) if is_secret else None


def _is_key(value: str) -> bool:
    return (
        bool(_KEY_SHAPE.fullmatch(value[:128]))
        and not _NO_KEY.fullmatch(value[:512])
        and holds_random(value)
        and len(value) >= 16
    )


def _named_kind(meaning: Meaning, value: str, cut: bool) -> Kind | None:
    if is_reference(value) or (_PLACEHOLDER.fullmatch(value) and not (cut and value.isalnum())):
        return None
    if not _HAS_DIGIT.search(value) and _NAMES.meaning_of(value) == meaning and meaning != "address_part":
        return None  # one name for the field under another, as in {"first_name": "firstName"}
    if meaning == "any_name":
        return "name" if is_common_name(value) else None
    if meaning == "person":
        if is_written_like_a_name(value):
            return "name"
        if re.fullmatch(r"[A-Z]{0,4}\d[\dA-Z -]{5,33}", value):
            return "account"
        return "user_id" if is_personal_login(value) or re.fullmatch(r"cus_\w{8,}", value) else None
    is_fragment = cut and (meaning != "address" or value[0].isdigit())
    return _KINDS[meaning] if is_fragment or meaning not in _SIGNS or _SIGNS[meaning].search(value) else None


def _shaped(meaning: Meaning, value: str, start: int, end: int, cut: bool) -> Found | None:
    if meaning == "email":  # a whole one is found by its shape
        return Found(start, end, "email") if cut and re.fullmatch(r"[\w.+-]+", value) else None
    if meaning == "iban":
        iban = personal.normal_iban(value)
        is_iban = re.fullmatch(r"[A-Z]{2}\d\d[A-Z0-9]{1,30}", iban)
        return Found(start, end, "iban", "" if cut else iban) if is_iban else None
    if not NUMBER.fullmatch(value.rstrip(" .(-")):
        return None
    digits = personal.normal_phone(value) if meaning == "phone" else personal.digits_of(value)
    kind: Kind = "phone" if meaning == "phone" else "card" if meaning == "card" else "my_number"
    return Found(start, end, kind, "" if cut else digits) if cut or len(digits) in DIGITS[meaning] else None
