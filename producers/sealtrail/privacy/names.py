"""What a field's name says about its value."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from sealtrail.privacy.view import fold

Role = Literal[
    "password",  # any value is a secret
    "token",  # a secret, unless it is an ordinary word or a path
    "credential",  # the same, but it may also be a credential's name
    "pwd",  # a secret, unless it is a path
    "pin",  # a secret if it is four digits or more
    "key",  # a secret only if it looks random
    "personal",  # named by the policy
    "email",
    "phone",
    "card",
    "iban",
    "my_number",
]

MAX_NAME_CHARS = 128
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[^\0-\x7f])(?=[A-Za-z])")
_SUFFIX = r"(?:_?(?:confirm|confirmation|again|hash|value|string|base64|b64|new|old))?_?\d?"
_PASSWORDS = r"passwords?|passwd|passphrase|passcode|passwort|secrets?|パスワ.ド|暗証番号"
_KEY_KINDS = "api|access|secret|private|signing|encryption|master|account|license|subscription|auth"
_TOKEN_KINDS = "api|access|auth|oauth|refresh|bearer|session|private|secret|security|csrf|bot|github|slack"
_NO_CREDENTIAL = (
    "page|next|pagination|continuation|cursor|sync|resume|idempotency|cancel|cancellation|client_request"
    "|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last|per|max|min"
)
_PHONE = r"(?:tele|cell)?phones?|tel|mobile|fax|msisdn|電話|電話番号"
_ENDINGS: dict[Role | None, str] = {
    None: rf"(?:{_NO_CREDENTIAL})_?token|(?:has|is|no|use|ask|require|requires)_(?:password|secret|token)"
    "|(?:public|publishable|idempotency|cache|partition)_key",
    "password": rf"(?:[a-z]*(?:{_PASSWORDS}|apikey)|(?:{_KEY_KINDS})_?keys?|cvv|cvc|totp|otp"
    rf"|(?:db|smtp|ftp|mysql|redis|user|admin|root)_?(?:pass|pw)|sshpass"
    rf"|(?:{_TOKEN_KINDS})_?tokens?){_SUFFIX}",
    "token": rf"(?:[a-z]*token|auth|authorization|cookies?|pass|jwt){_SUFFIX}",
    "pwd": "pwd",
    "pin": "pin",
    "credential": "credentials?",
    "key": r"[a-z]+_key",
    "email": r"e_?mails?(?:_address)?",
    "phone": rf"(?:{_PHONE})(?:_?(?:numbers?|no))?",
    "card": r"(?:card|cc)_?(?:number|num|no)",
    "iban": "iban",
    "my_number": r"my_?number|マイナンバ.?|個人番号",
}
_ROLES = [(role, re.compile(rf"(?:\A|_)(?:{ending})\Z")) for role, ending in _ENDINGS.items()]
# Every name that has a role ends so. The scanner looks for this first.
NAME_ENDINGS = (
    rf"(?:{_PASSWORDS}|keys?|cv[vc]|otp|pass|pwd?|pin|tokens?|auth|authorization|cookies?|credentials?|jwt)"
    rf"{_SUFFIX.replace('_', '[_. -]')}|mails?(?:.?address)?|(?:{_PHONE})(?:.?(?:numbers?|no))?"
    r"|(?:card|cc|my).?(?:number|num|no)|iban|マイナンバ.?|個人番号"
)


class Names:
    def __init__(self, personal_fields: Iterable[str] = ()) -> None:
        self.personal = frozenset(filter(None, map(words_of, personal_fields)))
        self._remembered = lru_cache(4096)(self._find_role)

    def role_of(self, name: str) -> Role | None:
        return self._remembered(name[-MAX_NAME_CHARS:])

    def _find_role(self, name: str) -> Role | None:
        words = words_of(name)
        role = next((role for role, ending in _ROLES if ending.search(words)), None)
        if role == "token" and words.endswith("token") and (name.isupper() or name.startswith("--")):
            role = "password"  # a variable or flag, and so no word of a language
        elif role == "key" and not name.isupper():  # STRIPE_KEY is a credential, and cache_key is not
            role = None
        return "personal" if words in self.personal and role != "password" else role


def words_of(name: str) -> str:
    """dateOfBirth, Date of Birth and DATE-OF-BIRTH are all date_of_birth."""
    return _WORD_BREAK.sub("_", fold(name)).strip("_").lower()
