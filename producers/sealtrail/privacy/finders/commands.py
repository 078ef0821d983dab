"""Secrets that a command takes by a short flag or by position, so that no name gives them away."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sealtrail.privacy.finders.field_names import FieldNames
from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.finders.randomness import is_random
from sealtrail.privacy.finders.secrets import is_reference
from sealtrail.privacy.marks import Found

MAX_COMMAND_WORDS = 200  # how far after a program's name its flags are read


class Flag(NamedTuple):
    programs: str  # a pattern for the program, and for a subcommand after a space
    names: str  # the spellings of the flag, or a word that the secret follows
    before: str = ""  # a pattern for what comes first in the value and is no secret, such as "user:"
    joined_only: bool = False  # `mysql -p shop` asks for the password, and opens the database shop


_USER = "[^:]*:"
_FLAGS = (
    Flag("curl", "-u -U --user --proxy-user -E --cert", _USER),
    Flag("curl", "-b --cookie", "(?=.*=)"),
    Flag("https?|xh", "-a --auth", _USER),
    Flag("ab", "-A -P", _USER),
    Flag("skopeo|buildah|podman", "--creds --src-creds --dest-creds", _USER),
    Flag("etcdctl", "--user", _USER),
    Flag("lftp", "-u", "[^,]*,"),
    Flag("smbclient|rpcclient|smbget", "-U --user", "[^%]*%"),
    Flag(r"mysql\w*|mariadb[\w-]*|7z[ar]?|rar|unrar", "-p", joined_only=True),
    Flag(r"sshpass|mongo\w*|cqlsh|cypher-shell|twine|xfreerdp|rdesktop|rabbitmqadmin|useradd|usermod", "-p"),
    Flag("(?:docker|podman|nerdctl|buildah|skopeo|crane|oras|helm|az|oc|cf|fly) login", "-p"),
    Flag("redis-(?:cli|benchmark)|valkey-cli", "-a AUTH auth"),
    Flag(r"ldap\w+", "-w"),
    Flag(r"sqlcmd|bcp|isql|osql|zip|unzip|ipmitool|mosquitto_[ps]ub", "-P"),
    Flag("ssh-keygen", "-N -P"),
    Flag(r"snmp\w+", "-c -A -X"),
    Flag("openssl", "-k -K"),
    Flag("openssl", "-pass -passin -passout -password", "pass:"),
    Flag("security", "-w"),
    Flag("gh secret", "-b --body"),
    Flag("kubectl secret", "--from-literal", "[^=]*="),
    Flag("(?:aws put-parameter|az secret)", "--value"),
    Flag("vault", "login unseal", "(?!.*=)"),
    Flag("ConvertTo-SecureString", "ConvertTo-SecureString -String"),
)
# The secret is the word that the pattern's group stands for. Flags are left out before it is matched.
_POSITIONS = (
    ("htpasswd", r"\S+ \S+ (?:\S+ )?(\S+)\Z"),
    ("rabbitmqctl", r"\S+ (?:add_user|change_password|authenticate_user) \S+ (\S+)"),
    ("net", r"\S+ user \S+ ([^/\s]\S*)"),
    ("mc", r"\S+ alias set \S+ \S+ \S+ (\S+)"),
    ("wpa_passphrase", r"\S+ \S+ (\S+)"),
    ("mysqladmin", r".* password (\S+)"),
)
_SETTERS = "set|setx|setenv|config|ENV|ARG|put|add"
# These programs are named like everyday words, so only the start of a command counts.
_EVERYDAY = lazy_pattern(r"https?|ab|net|mc|security|vault|zip|az|oc|cf|fly|rar|put|add")
PROGRAMS = "|".join(
    dict.fromkeys(
        [
            *(re.sub(r" [\w-]+", "", flag.programs) for flag in _FLAGS),
            *(program for program, _ in _POSITIONS),
            _SETTERS,
        ]
    )
)
_PROGRAM = lazy_pattern(rf"(?<![\w.-])(?:{PROGRAMS})(?:\.exe)?(?=[ \t])")
_IS_PROGRAM = lazy_pattern(rf"(?:.*[/\\])?({PROGRAMS})(?:\.exe)?")
_RULES = [
    (lazy_pattern(rf"(?:{flag.programs.replace(' ', '(?: [^ ]+){0,4} ')})(?: |\Z)"), flag.names.split(), flag)
    for flag in _FLAGS
]
_SHELL_WORD = lazy_pattern(
    r"""(?>(?:[ \t]|[\\^`]\r?\n)*)((?>(?:[^\s"'|;&\\]++|\\[^\r\n]|[;&|](?![\s;&|]|\Z)"""
    r"""|(?<![^\s=:])"[^"\n]*+"|(?<![^\s=:])'[^'\n]*+'|(?<=-\w)"[^"\n]*+"|(?<=-\w)'[^'\n]*+'"""
    r"""|["'](?=[^\s,:;)\]}]))+))"""
)
_SWITCHES = "sSkLivfgGIjJlnNOqRZ#"  # curl's flags that take no value, which may come first, as in -su
_NAMES = FieldNames()


def command_secrets(text: str) -> Iterator[Found]:
    """In the text of a command line, which may go on over several lines."""
    position = 0
    for program in _PROGRAM.finditer(text):
        before = text[max(0, program.start() - len("sudo ")) : program.start()]
        follows_a_word = re.search(r"[a-z] \Z", before) and before != "sudo "
        if program.start() < position or (follows_a_word and _EVERYDAY.fullmatch(program[0])):
            continue
        spans: list[tuple[int, int]] = []
        position = program.start()
        while len(spans) < MAX_COMMAND_WORDS and (word := _SHELL_WORD.match(text, position)):
            spans.append(word.span(1))
            position = word.end()
        words = [text[start:end] for start, end in spans]
        for index, (start, end) in sorted(secret_parts(words, quoted=True).items()):
            yield Found(spans[index][0] + start, spans[index][0] + end, "secret", words[index][start:end])


def argument_secrets(command: Sequence[str], arguments: str) -> Iterator[Found]:
    """In a command's arguments that are given as one text, apart from the command."""
    before = " ".join(command) + " "
    for found in command_secrets(before + arguments):
        if found.start >= len(before):
            yield found._replace(start=found.start - len(before), end=found.end - len(before))


def secret_parts(words: Sequence[str], *, quoted: bool = False) -> dict[int, tuple[int, int]]:
    """For each word that holds a secret, where in the word it is. `quoted` words have the shell's quotes."""
    parts: dict[int, tuple[int, int]] = {}
    words = words[:MAX_COMMAND_WORDS]
    seen = set()
    for first, word in enumerate(words):
        if len(word) > 256 or not (program := _IS_PROGRAM.fullmatch(word)) or program[1] in seen:
            continue
        seen.add(program[1])
        for index, start, before in _candidates([program[1], *words[first + 1 :]]):
            if span := _secret_in(words[first + index], start, before, quoted):
                parts.setdefault(first + index, span)
    return parts


def _candidates(words: list[str]) -> Iterator[tuple[int, int, str]]:
    """Each word that holds a secret's value, where that value starts, and what comes first in it."""
    operands = [index for index, word in enumerate(words) if not word.startswith("-")]
    line = " ".join(re.sub(r"\s", "_", words[index][:64]) or "_" for index in operands)
    for programs, names, flag in _RULES:
        if programs.match(line):
            yield from _flag_values(words, names, flag)
    has_no_password = words[0] == "htpasswd" and not any(re.fullmatch(r"-\w*b\w*", word) for word in words)
    for program, pattern in _POSITIONS:
        if words[0] == program and not has_no_password and (match := re.match(pattern, line)):
            yield operands[line.count(" ", 0, match.start(1))], 0, ""
    if re.fullmatch(_SETTERS, words[0]):  # as in `aws configure set aws_secret_access_key VALUE`
        for name, value in pairwise(operands[1:4]):
            if _sets_a_secret(words[name], words[value], is_last=value == len(words) - 1):
                yield value, 0, ""


def _sets_a_secret(name: str, value: str, *, is_last: bool) -> bool:
    """False of a sentence such as "set password policy first"."""
    meaning, is_variable = _NAMES.meaning_of(name), re.fullmatch(r"\S*[_.A-Z]\S*|\w+pass", name)
    if "=" in name or value in ("=", "to") or not (is_variable or is_last):
        return False
    if value.isalpha():
        return meaning == "password" and not name.isalpha()
    return meaning in ("password", "token")


def _flag_values(words: list[str], names: list[str], flag: Flag) -> Iterator[tuple[int, int, str]]:
    for index, word in enumerate(words):
        for name in names:
            if not (length := _flag_length(word, name, clustered=words[0] == "curl")):
                continue
            if length < len(word):
                yield index, length, flag.before
            elif not flag.joined_only and index + 1 < len(words) and not words[index + 1].startswith("-"):
                yield index + 1, 0, flag.before
            if words[0] == "sshpass":  # a later -p is the port of the command that it runs
                return


def _flag_length(word: str, name: str, *, clustered: bool) -> int:
    if len(name) != 2 or name[0] != "-":
        return len(name) if word == name else len(name) + 1 if word.startswith(f"{name}=") else 0
    rest = word[1:].lstrip(_SWITCHES) if clustered else word[1:]
    is_flag = word.startswith("-") and rest.startswith(name[1])
    is_longer_flag = name in ("-k", "-K") and len(rest) > 1  # openssl's -key and -keyout
    return len(word) - len(rest) + 1 if is_flag and not is_longer_flag else 0


def _secret_in(word: str, start: int, before: str, quoted: bool) -> tuple[int, int] | None:
    start, end = _inside_quotes(word, start, len(word)) if quoted else (start, len(word))
    if not (skipped := re.compile(before).match(word, start, end)):
        return None
    if before == _USER and skipped.end() == end and is_random(word[start : end - 1]):
        return start, end - 1  # a key in the place of the user, with no password
    start, end = _inside_quotes(word, skipped.end(), end) if quoted else (skipped.end(), end)
    return None if is_reference(word[start:end]) else (start, end)


def _inside_quotes(word: str, start: int, end: int) -> tuple[int, int]:
    is_quoted = end - start >= 2 and word[start] in "\"'" and word[end - 1] == word[start]
    return (start + 1, end - 1) if is_quoted else (start, end)
