"""Secrets known by their shape, or by their place in a URL, header or command.

A pattern either reads a bounded stretch or keeps all that it reads, so each takes linear time. A group
keeps it by `(?>(?:...)*)`, as Python before 3.11.5 misreads `(?:...)*+`.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from sealtrail.privacy.marks import Found
from sealtrail.privacy.view import AT_END, TAKEN, fold

_MIN_CUT_CHARS = 4
_WORD, _ALNUM = r"[A-Za-z0-9_-]", r"[A-Za-z0-9]"
# The prefix, the characters that follow it, and the least number of them.
_SHAPES = (
    (r"AKIA|ASIA|ABIA|ACCA", r"[A-Z0-9]", 16),  # AWS
    (r"AIza|ya29\.|GOCSPX-", _WORD, 24),  # Google
    (r"sk-", _WORD, 20),  # OpenAI, Anthropic and others
    (r"gsk_|xai-|pplx-|r8_|hf_", _ALNUM, 30),  # Groq, xAI, Perplexity, Replicate, Hugging Face
    (r"nvapi-|tvly-|lsv2_(?:pt|sk)_|pcsk_", _WORD, 24),  # NVIDIA, Tavily, LangSmith, Pinecone
    (r"gh[pousr]_|github_pat_", r"[A-Za-z0-9_]", 20),
    (r"sealtrail_", r"[0-9a-f]", 64),  # the gateway's own tokens
    (r"gl(?:pat|rt|dt|ptt)-|dckr_pat_|pypi-AgE|hv[sb]\.|ATATT3", _WORD, 20),
    (r"npm_|do[opr]_v1_|shp(?:at|ss|ca)_|dapi", _ALNUM, 32),
    (r"xox[abeoprs]-|xapp-", _WORD, 10),  # Slack
    (r"[sr]k_(?:live|test)_|whsec_", _ALNUM, 10),  # Stripe
    (r"SG\.", r"[A-Za-z0-9_.-]", 60),  # SendGrid
    (r"AGE-SECRET-KEY-1", r"[A-Z0-9]", 50),
    (r"hooks\.slack\.com/services/|discord\.com/api/webhooks/", r"[A-Za-z0-9_/-]", 20),
)
SHAPE_STARTS = "|".join(f"(?:{prefix}){body}{{{_MIN_CUT_CHARS}}}" for prefix, body, _ in _SHAPES) + "|eyJ"
_SHAPE = re.compile(f"(?<!{_ALNUM})(?:{'|'.join(f'(?:{prefix})({body}++)' for prefix, body, _ in _SHAPES)})")
_JWT = re.compile(rf"(?<!{_ALNUM})eyJ{_WORD}++((?:\.{_WORD}++){{1,4}})?")
_JWT_HEADERS = ("eyJhbGci", "eyJ0eXAi", "eyJraWQi")

_PEM_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-{0,5}")
_PEM_BODY = re.compile(r"(?>(?:\s*+(?:(?:Proc-Type|DEK-Info|Version|Comment): .*+|[A-Za-z0-9+/=]++))*)")
_PEM_TAIL_REVERSED = re.compile(r"\s*+[A-Za-z0-9+/=]++(?>(?:\s++[A-Za-z0-9+/=]{16,}+)*)")
_MAX_PEM_CHARS = 64 * 1024

_VALUE = r"""(?:"(?P<double>[^"\n]{1,512})"|'(?P<single>[^'\n]{1,512})'|(?P<bare>[^\s"'-][^\s"']*+))"""
_SAME_COMMAND = r"\b[^\n|;&]{0,200}?[ ]"
_MYSQL = "mysql|mysqldump|mysqladmin|mariadb"
# A command as the text of a list, which is how a failed subprocess names it: ['redis-cli', '-a', '...'].
_SAME_LIST = r"""["'],[^\]]{0,300}?"""
_QUOTE, _NEXT_ITEM = r"""(?P<q>["'])""", r"""["'],\s{0,40}+"""
_REST_OF_ITEM = r"(?P<bare>(?>(?:(?!(?P=q)).){1,512}))"
_PLACES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"""://[^\s/:"'\[]{0,256}+:(?!\d{1,5}[/?#,"'])(?P<url>(?:[^\s"/]{1,512}(?=@)|[^\s"@]{1,128}+(?=@)))""",
        r"""://\w{0,64}+:(?![\d{<]|(?i:port)\b)(?P<url>[^\s"'/@]{1,128}+)\Z""",  # cut off before its @
        r"://(?P<url>[A-Za-z0-9_-]{20,512}+)@",
        r"""(?i)[?&](?:sig|signature|x-(?:amz|goog)-signature|key|code)=(?P<url>(?=[^\s&]{0,40}\d)[\w%+/=.~-]{20,}+)""",
        rf"\b(?:{_MYSQL}){_SAME_COMMAND}-p{_VALUE}",
        rf"\b(?:sshpass|(?:docker|podman|az|helm registry) login|mongo|mongosh){_SAME_COMMAND}-p ?{_VALUE}",
        rf"\bredis-cli{_SAME_COMMAND}-a {_VALUE}",
        rf"\b(?:{_MYSQL}){_SAME_LIST}{_QUOTE}-p{_REST_OF_ITEM}",
        rf"\b(?:sshpass|(?:docker|podman|az|registry){_NEXT_ITEM}.login|mongo|mongosh){_SAME_LIST}"
        rf"""["']-p{_NEXT_ITEM}{_QUOTE}{_REST_OF_ITEM}""",
        rf"""\bredis-cli{_SAME_LIST}["']-a{_NEXT_ITEM}{_QUOTE}{_REST_OF_ITEM}""",
        rf"""\bcurl{_SAME_LIST}["'](?:-u|--(?:proxy-)?user){_NEXT_ITEM}{_QUOTE}"""
        rf"""[^\s:"']{{0,256}}+:{_REST_OF_ITEM}""",
        r"""\bcurl\b(?:(?!curl )[^|;]){0,1000}?\s(?:-u ?|--(?:proxy-)?user[ =])(?P<q>["'])?"""
        r"""[^\s:"']{0,256}+:(?P<bare>(?(q)[^"'\n]++|[^\s"']++))""",
        r"""(?i)\b(?:password|identified by) """
        r"""(?:'(?P<single>[^'\n]{1,512})'|"(?P<double>[^\s",][^"\n]{0,511})")""",
        r"""(?i)(?:\b(?:password|passphrase|passcode|(?:api|secret) key) is:? |パスワ.ドは ?)["'`]?"""
        r"""(?=[!-~]{0,40}\d)(?P<bare>[!-~]{3,512}?)["'`]?[.,]?(?![!-~])""",
    )
]
PLACE_STARTS = (
    r"://[^\s/\x22]*[:@]|:\\+/\\+/|[?&](?:sig|[a-z-]*signature|key|code)="
    r"|mysql|mariadb|sshpass|[ \x22\x27]login|mongo|redis-cli|curl"
    r"""|(?:password|identified by) \\*["']|(?:password|passphrase|passcode|key) is|パスワ"""
    r"|bearer |basic [a-z0-9+/]{8}"
)
_SCHEME = re.compile(r"\b(?:[Bb]earer|BEARER|Basic) ([A-Za-z0-9._~+/=-]{8,}+)", re.ASCII)
_REFERENCE = re.compile(
    r"\$[A-Z_][A-Z_]*\d?|\$\{[\w.]+\}|\$\(.*|\$?\{\{.*|\{[a-z_.]*\}|%s|%[A-Z_]+%|\*+"
    r"|\[(?:cut: |unreadable ).*"
)


def private_keys(text: str) -> Iterator[Found]:
    """Also a block that has lost its end or its start."""
    edges = list(_PEM_EDGE.finditer(text))
    position = 0
    for edge, following in zip(edges, [*edges[1:], None], strict=False):
        start, end = edge.span()
        if start < position:
            continue
        if edge[1] == "END":
            tail = _PEM_TAIL_REVERSED.match(text[position:start][::-1])
            start -= tail.end() if tail else 0
        elif following and following[1] == "END" and following.start() - end < _MAX_PEM_CHARS:
            end = following.end()
        elif body := _PEM_BODY.match(text, end, following.start() if following else len(text)):
            end = body.end()
        position = end
        if end - start > len(edge[0]):  # an edge alone is something that code searches for
            yield Found(start, end, "secret", text[start:end])


def shaped_secrets(text: str) -> Iterator[Found]:
    for match in _SHAPE.finditer(text):
        group = match.lastindex or 1
        body = match[group]
        if len(body) >= _SHAPES[group - 1][2]:
            is_secret = not re.fullmatch(r"[a-z]{1,15}(?:-[a-z]{1,15})+", body)
        else:
            is_cut = len(body) >= _MIN_CUT_CHARS and AT_END.match(text, match.end())
            is_secret = bool(is_cut) and (match[0].startswith("AKIA") or not _is_words(body))
        if is_secret:
            start = match.start(group) if match[0].startswith(("hooks.", "discord.")) else match.start()
            yield Found(start, match.end(), "secret", match[0])


def web_tokens(text: str) -> Iterator[Found]:
    for match in _JWT.finditer(text):
        if len(match[1] or "") > 4 or match[0].startswith(_JWT_HEADERS):
            yield Found(*match.span(), "secret", match[0])


def placed_secrets(text: str) -> list[Found]:
    found = []
    for place in _PLACES:
        for match in place.finditer(text):
            name = match.lastgroup or ""
            if not is_reference(value := match[name]):
                found.append(Found(*match.span(name), "secret", unquote(value) if name == "url" else value))
    for match in _SCHEME.finditer(text):
        value = match[1].rstrip(".")
        password = basic_password(value)
        if password if match[0].startswith("Basic") else not _is_words(value):
            found.append(Found(match.start(1), match.start(1) + len(value), "secret", password or value))
    return sorted(found, key=lambda one: (one.start, -one.end))


def basic_password(encoded: str) -> str:
    """What leaks is the password, so that is what an investigator will search for."""
    with suppress(ValueError):
        user, colon, password = base64.b64decode(encoded + "==").decode().partition(":")
        if colon and (user + password).isprintable():
            return password or user
    return ""


def is_reference(value: str) -> bool:
    """A variable, template or mask, which says where the secret is and not what."""
    return not value.strip(TAKEN + " ") or _REFERENCE.fullmatch(value) is not None


def normal_secret(value: str) -> str:
    value = fold(value).strip()
    return "".join(value.split()) if "PRIVATE KEY" in value else value


def _is_words(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z]?[a-z_./-]{0,30}|[A-Z_]{0,30}", text) is not None
