import base64
import collections
import gc
import json
import random
import re
import time
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.privacy.finders.patterns import lazy_pattern
from sealtrail.privacy.key import PrivacyKey
from sealtrail.privacy.redactor import Redactor
from sealtrail.writer.values import Converter
from tests.privacy import corpus

REDACTOR = Redactor(personal_fields=["date_of_birth", "address", "氏名"], keep_addresses=["*@bots.example"])
KEY = PrivacyKey(b"k" * 32)
# Put together here, so that no scanner takes this file for a leak.
AWS = "AKIA" + "IOSFODNN7EXAMPLE"
GITHUB = "ghp_" + "a1B2c3D4e5" * 4
OPENAI = "sk-" + "proj-" + "Zq8x3LmN0p" * 4
JWT = "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxMjM0In0" + ".dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
PEM_LINES = "\n".join(["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC/KcwggSjAgEAAoIBAQC7+JTUt9Us8cKj"] * 3)
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{PEM_LINES}\n-----END RSA PRIVATE KEY-----"

# In each text, «» holds what must go.
SECRETS = [
    *(f"use «{secret}» now" for secret in (AWS, GITHUB, OPENAI, JWT, PEM, "xoxb-" + "1234-5678-abcDEF")),
    f"鍵は«{AWS}»です",
    f"first\n«{AWS}»",
    "postgres://app:«hunter2»@db.example.com:5432/x",
    "redis://:«p@ss:w0rd»@cache.example.com/0",
    "amqp://app:«ab/cd+ef»@mq.example.com",
    "https://a.example/x?q=1&access_token=«abc123def»&page=2",
    "https://a.example/x?X-Amz-Signature=«0123456789abcdef0123456789abcdef»",
    "curl -H 'Authorization: Bearer «abcdefghij»' https://a.example",
    'curl -H "Authorization: Basic «YWxhZGRpbjpvcGVuc2VzYW1l»" x',
    "curl -H 'X-Api-Key: «abcdef»' x",
    "Cookie: «sid=abc123; theme=dark»\nAccept: text/html",
    "curl -u admin:«hunter2» https://a.example",
    "login --password «hunter2» --verbose",
    "login --api-key=«hunter2» --verbose",
    "login --password '«two words»' --verbose",
    "mysql -u root -p«hunter2» shop",
    "sshpass -p «hunter2» ssh host",
    "Command '['mysql', '-uroot', '-p«hunter2»']' returned non-zero exit status 1.",
    '["sshpass","-p","«two words»","ssh","host"]',
    "['docker', 'login', '-u', 'ann', '-p', '«hunter2»']",
    '["redis-cli", "-a", "«hunter2»"]',
    "['curl', '-u', 'ann:«hunter2»', 'https://a.example']",
    "export AWS_SECRET_ACCESS_KEY=«wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»",
    "PGPASSWORD=«swordfish» psql",
    "STRIPE_KEY=«0a1b2c3d4e5f6a7b8c9d»",
    "Server=db;Password=«a;b&c»;Database=x",
    "db:\n  password: «correct horse battery»\n  port: 5432",
    "- name: DB_PASSWORD\n  value: «hunter2»",
    'password: str = "«hunter2»"',
    "Login(user='ann', password='«it\\'s»')",
    '{"password": "«ab\\"cd\\\\»", "user": "ann"}',
    '{"password": "«ab\\", cd»", "user": "ann"}',
    '{"passwords": ["«one»", "«two»"], "user": "ann"}',
    '[{"name": "API_KEY", "value": "«hunter2»"}]',
    '["login", "--password", "«hunter2»"]',
    "<password>«hunter2»</password>",
    "ALTER USER ann PASSWORD '«hunter2»';",
    "My password is «hunter2».",
    "API key: «abcdef123»",
    "user[password]=«abc»&x=1",
    "NPM_TOKEN=«swordfish» make --token «swordfish»",
    '{"access_token": "«swordfish»", "pin": "«1234»", "pwd": "«swordfish»"}',
    '{"auth": "«hunter2»", "token": "«oauth2-x8Kq»", "password": "«oauth2»"}',
    "$CRED{«" + GITHUB + "»}",
    "Authorization: Splunk «abcdefghijkl»\nAccept: */*",
    "A=1\nDB_PASSWORD=«correct horse battery»\nB=2",
    "PASSWORD=«Summer(2024)» make",
    "SECRET_KEY=«ab&c=d;e,f»",
    "grant_type=password&password=«hunter2»&scope=all",
    "password:\n  «hunter2»\nport: 1",
    "api_keys:\n  - «hunter2»\n  - «swordfish»\nport: 1",
    '<add key="ApiKey" value="«hunter2»"/>',
    "**Password:** «hunter2»",
    "define('DB_PASSWORD', '«swordfish»');",
    "mysql -u root \\\n  -p«hunter2» shop",
    "curl -su bob:«hunter2» -b '«sid=1f»' https://a.example",
    "app:«hunter2»@tcp(db:3306)/shop",
    "machine a.example login bob password «swordfish»",
    "https://a.example/bot«123456789:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw1»/sendMessage",
    "/services/«T0123ABCD/B0123ABCD/Zq8x3LmN0pZq8x3LmN0pAbCd»",
    "Your code is «463820». «123456» is your login code. 認証コードは«654321»です",
    "jdbc:oracle:thin:scott/«tiger»",
    "APIキー: «abcdef123»",
    "| host | db |\n| password | «hunter2» |",
    "Temporary password - «hunter2»",
    "curl -u «Zq8x3LmN0pAq8x3LmN1pAb»: https://a.example",
    "db.setPassword('«swordfish»'); smtp.login('bob', '«hunter2»')",
    'variable "db_password" {\n  default = "«swordfish»"\n}',
    'Content-Disposition: form-data; name="password"\r\n\r\n«swordfish»\r\n--x',
    "{&quot;password&quot;:&quot;«swordfish»&quot;}",
    "if password == '«swordfish»': ok()",
    '{"user": "root", "pass": "«swordfish»"}',
    "CVV «738». Your one-time code: «738201». Use «738202» to verify it",
    "password: |-\n  «user: hunter2»\nport: 1",
    "https://chat.example/hooks/catch/12/«Zq8x3LmN0pAq8x3LmN1pAb»/ https://a.example/reset?t=«Yq8x3LmN0pAq8x3LmN1»",
    "wandb login «Zq8x3LmN0pAq8x3LmN1pAb»",
    '["Accept", "*/*", "x-api-key", "«hunter2»"]',
    "state=«" + base64.b64encode(b'{"password":"hunter2"}').decode() + "»",
]
PERSONAL = [
    ("email", "To: Ann <«Ann.O'Neil+x@mail.example.co.uk»>, thanks"),
    ("email", "«ann@v2.example.com» or «ann@163.com»"),
    ("email", "'«josé@example.es»'"),
    ("email", "first\n«ann@example.com»."),
    ("email", "連絡先は«taro@example.jp»です"),
    ("email", "ติดต่อ«somchai@example.co.th»ครับ"),
    ("email", "宛先«ｔａｒｏ＠ｅｘａｍｐｌｅ．ｊｐ»まで"),
    ("email", "https://a.example/?to=«ann%40example.com»&x=1"),
    ("email", '{"to": "«ann\\u0040example.com»"}'),
    ("phone", "call «+44 20 7946 0958» or «(415) 555-2671», «555-123-2002»."),
    ("phone", "«+14155552671» and «+33 6 12 34 56 78»"),
    ("phone", "電話は«090-1234-5678»です。«０３－１２３４－５６７８»か«09012345678»へ"),
    ("phone", "โทร«081-234-5678»ครับ หรือ«๐๘๑๒๓๔๕๖๗๘»ค่ะ"),
    ("phone", "Phone: «4155552671», thanks"),
    ("phone", '{"phone_number": "«415 555 2671»"}'),
    ("card", "«4111 1111 1111 1111» 123, «5555-5555-5555-4444» and «378282246310005»"),
    ("card", "カードは«４１１１１１１１１１１１１１１１»です"),
    ("iban", "pay «DE89 3704 0044 0532 0130 00» EUR or «gb29nwbk60161331926819»."),
    ("my_number", "番号は«123456789018»です、«１２３４ ５６７８ ９０１８»"),
    ("personal", "{'Date of Birth': '«1990-01-31»', 'plan': 'basic'}"),
    ("personal", '{"address": {"city": "«Oslo»", "zip": «150»}, "plan": "basic"}'),
    ("personal", "氏名: «山田 太郎»\nplan: basic"),
]
CUT_OFF = [
    ("email", "participants:\n- «emma.johnson@bl»"),
    ("email", "sender: «emma.johnson@»"),
    ("email", "sender: «emma@exam» [truncated]"),
    ("email", '{"id": 1, "email": "«emma.john»'),
    ("secret", '{"id": 1, "password": "«hun»'),
    ("secret", f"key «{AWS[:10]}»"),
    ("secret", f"key «{GITHUB[:12]}»..."),
    ("secret", f"key «{JWT[:30]}»"),
    ("secret", f"key «{PEM[:120]}»"),
    ("secret", f"«{PEM[60:]}» was the rest"),
    ("secret", "connect to postgres://app:«hunt»"),
    ("phone", '{"phone_number": "«555-12»'),
    ("phone", "call «555-123-20»"),
    ("card", "card «4111 1111 1111 11»"),
    ("iban", "to «DE893704004405»"),
]
ORDINARY = [
    "token = lexer.next_token",
    "see https://a.example/orders/Zq8x3LmN0pAq8x3LmN1pAb",
    {"pin": "9bcf2a6cf17d59312adcc3e9960aaa6a7568ce09bb1409a23246110e36889a2b"},
    {"order_id": "#W4421486", "imei": "490154203237518", "product_id": "6817146515"},
    {"tokens_in": 12, "max_tokens": 4096, "key": "Enter", "cache_key": "a1b2c3d4e5f6a7b8c9", "token": "ETH"},
    {"next_page_token": "CAESBk5leHQx", "has_password": "yes", "password": "", "secret": False},
    {"password": "$CRED{db}", "Authorization": "Bearer $CRED{api_key:prod}", "api_key": "${API_KEY}"},
    {"aws_account_id": "123456789018", "x": 0.4111111111111111, "mobile": "Pixel 8"},
    {"query": "TechServices password reset", "to": "deploy@bots.example"},
    "The key is under the mat. Basic information, bearer bonds. Invalid password: must be longer",
    "2026-01-31T14:00:00+09:00 1767225600000 1767225600123456789 01-02-2024 10:30 192.168.100.1000",
    "4111111111111112 DE89370400440532013001 123456789012 0.4111111111111111 +1.23456789012 100 200 3000",
    "arn:aws:iam::123456789018:role/x 123456789018.dkr.ecr.example",
    "def login(user, password: str, token=None):\n    token = get_token()\n    if password == other: ...",
    'connect(password=password, api_key=os.environ["API_KEY"], secret=self.secret)',
    'input("Password: ") + "password=" + quote(text)',
    '{"prompt": "Enter password:", "retries": "three"}',
    'if line == "-----BEGIN RSA PRIVATE KEY-----": pass',
    "git clone git@github.com:a/b.git && ssh -p 22 deploy@prod.example.com && scp a ops@b.example:/srv",
    "@final icon@2x.png pkg@1.2.3-rc.one mkdir -p build; npm i react@latest",
    "pip install sk-learn-contrib-and-other-things; docker run -p 80:80 -u 1000:1000 x; PWD=/home/app",
    "https://a.example:8443/@ann/x https://user@b.example/ sort --key 2 --password-stdin",
    "see http://localhost:8080",
    "['mysql', '-p', 'shop'] ['docker', 'run', '-p', '80:80'] ['redis-cli', 'ping'] ['ls', '-a', 'src']",
    'credentials = ["search_api_key"]\ndb_password = { tools = ["sql"] }',
    {"credentials": ["search_api_key", "prod/db"], "auth": "none", "authorization": "approved"},
    [{"auth": name} for name in ("oauth2", "OAuth 2.0", "api_key", "aws-sigv4", "client_credentials")],
    "auth: oauth2\nauthorization=x509 --auth service_account",
    "https://app:$CRED{db}@db.example.com/x?token=$CRED{search}",
    "systemctl restart getty@tty1.service; y = x@w.transpose()",
    "{'password': settings.placeholder, 'token': cfg.value}",
    "cookies: CookieTypes | None = None,\nsecret = [a, b]\nfields = ('password', 'email')",
    {"properties": {"password": {"type": "string", "minLength": 8}, "first_name": {"type": "string"}}},
    "Authorization: not required for this call",
    'git commit -m "Fix the token check" && git show 23134ebd744e0c483990b271262993ed23134ebd',
    "sign --private-key keys/release.pem; mysql -u root -p shop; set password policy first",
    {"password_file": "/run/db", "SECRET_NAME": "db2024", "api_key_id": "Zq8x3LmN0pAq8x3LmN1pAb"},
    "--- PASS: TestTokenRefresh (0.00s)",
    {"dependencies": {"next-auth": "^4.24.5", "jsonwebtoken": "~9.0.0"}},
    "password = params[:password]\n$password = $_POST['password'];\nauth: AuthConfig",
    "Password: <your password>\nAPI_KEY=your_api_key_here\nWHERE password=?",
    "if token == 'function_call': pass",
    "type a struct {\n  password  string\n  host      string\n}",
    "| Field | Notes |\n|---|---|\n| password | The key to the vault |",
    "フィルター100-200 ユーザー 50% 100%25",
]


def split(kind, template):
    parts = template.replace("»", "«").split("«")
    return "".join(parts), f"[{kind}]".join(parts[::2])


EXAMPLES = [("secret", template) for template in SECRETS] + PERSONAL


@pytest.mark.parametrize(("kind", "template"), EXAMPLES + CUT_OFF)
def test_just_the_sensitive_part_is_replaced(kind, template):
    text, expected = split(kind, template)
    assert REDACTOR.mask(text) == expected
    assert REDACTOR.mask(expected) == expected


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize(("kind", "template"), EXAMPLES)
def test_json_inside_a_string_hides_nothing(kind, template, layers):
    text, expected = split(kind, template)
    for _ in range(layers):
        text, expected = (json.dumps({"body": f"{part} ", "n": 1}) for part in (text, expected))
    assert REDACTOR.mask(text) == expected


def test_no_way_of_writing_a_random_secret_lets_it_through():
    leaked = [
        form
        for _, value, secret in corpus.samples(each=1)
        for form in (Converter().convert(value), json.dumps({"output": value}, default=bytes.decode))
        if corpus.leaks(secret, str(REDACTOR.mask(form)))
    ]
    assert leaked == []


def test_a_named_tuple_keeps_the_names_that_give_its_secret_away():
    login = collections.namedtuple("Login", "host password")("db", "swordfish")
    assert REDACTOR.mask(Converter().convert(login)) == {"host": "db", "password": "[secret]"}


def test_json_inside_a_url_hides_nothing():
    url = "https://a.example/?q=" + quote(json.dumps({"password": 'a "b" c', "to": "ann@example.com"}))
    assert REDACTOR.mask(url) == "https://a.example/?q=" + quote(
        '{"password": "[secret]", "to": "[email]"}', safe="[]"
    )


@pytest.mark.parametrize("value", ORDINARY)
def test_ordinary_values_stay(value):
    assert REDACTOR.mask(value) == value
    assert REDACTOR.mask(json.dumps(value)) == json.dumps(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"newPassword": 1234, "X-API-Key": ["a"]}, {"newPassword": "[secret]", "X-API-Key": ["[secret]"]}),
        (
            {"secrets": {"db": "a"}, "auth": {"user": "robot7"}},
            {"secrets": {"db": "[secret]"}, "auth": {"user": "robot7"}},
        ),
        ({"user[password]": "a", "pin": 13}, {"user[password]": "[secret]", "pin": 13}),
        ({"password": "abc$CRED{db}"}, {"password": "[secret]$CRED{db}"}),
        ({"ann@example.com": 1, "bob@example.com": 2}, {"[email]": 1, "[email]#1": 2}),
        ([{"name": "DB_PASSWORD", "value": "a"}], [{"name": "DB_PASSWORD", "value": "[secret]"}]),
        ([["Authorization", "Bearer abc"]], [["Authorization", "Bearer [secret]"]]),
        (["login", "--password", "a b", "x"], ["login", "--password", "[secret]", "x"]),
        (["curl", "-s", "-u", "ann:pw", "x"], ["curl", "-s", "-u", "ann:[secret]", "x"]),
        ({"cmd": "mysql", "args": "-u a -phunter2"}, {"cmd": "mysql", "args": "-u a -p[secret]"}),
        (["mysql", "-phunter2", "shop"], ["mysql", "-p[secret]", "shop"]),
        ({"n": 4111111111111111, "tel": 4155552671}, {"n": "[card]", "tel": "[phone]"}),
        (
            {"dateOfBirth": "x", "address": {"zip": 150}},
            {"dateOfBirth": "[personal]", "address": {"zip": "[personal]"}},
        ),
    ],
)
def test_names_decide_in_structured_values(value, expected):
    assert REDACTOR.mask(value) == expected


def test_masking_for_a_model_can_leave_personal_data():
    assert REDACTOR.mask(f"ann@example.com {AWS}", personal=False) == "ann@example.com [secret]"


@given(st.text(st.characters(codec="utf-8"), min_size=1), st.integers(1, 3))
def test_no_part_of_any_password_survives_json(noise, layers):
    text = {"password": f"QQ{noise}ZZ", "after": "kept"}
    for _ in range(layers):
        text = json.dumps(text)
    masked = REDACTOR.mask(text)
    assert "QQ" not in masked
    assert "ZZ" not in masked
    assert "kept" in masked


@pytest.mark.parametrize("secret", [AWS, GITHUB, JWT, PEM, 'a"b/c d+e'])
def test_a_secret_has_one_fingerprint_however_it_was_written(secret):
    forms = [{"password": secret}, json.dumps(json.dumps({"api_key": secret}))]
    if secret != PEM:
        forms += [
            f"https://ann:{quote(secret, safe='')}@a.example",
            f"https://a.example?secret={quote(secret)}",
        ]
    if len(secret) > 10:
        forms += [f"x {secret} y", json.dumps([secret]), {"Authorization": f"Bearer {secret}"}]
    for form in forms:
        changes = Redactor(KEY).redact({"arguments": form}, ["arguments", "secret_fingerprints"])
        assert changes["secret_fingerprints"] == [KEY.fingerprint(secret)], form


def test_only_the_card_changes_among_ids_and_times():
    chance = random.Random(1)
    ids = [str(uuid.UUID(int=chance.getrandbits(128), version=4)) for _ in range(10_000)]
    ids += ["41111111-1111-4111-8111-123456789018", "00000000-0312-4234-5678-411111111111"]
    times = [1_767_225_600_000 + chance.randrange(10**10) for _ in range(10_000)]

    def value(card):
        return [ids, times, " ".join(map(str, [*ids, *times, card])), card]

    assert REDACTOR.mask(value("4111111111111111")) == value("[card]")


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python, 3.11.2, matches those wrongly, and a newer one would not show it."""
    root = Path(__file__).parents[2]
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    lines = (
        line for path in root.glob("*/sealtrail/**/*.py") for line in path.read_text("utf-8").split("\n")
    )
    assert [line for line in lines if possessive.search(line) and "misreads" not in line] == []


def test_every_pattern_compiles():
    """Most are compiled only when a text needs them, and a mistake in one would withhold that text."""
    patterns = [one for one in gc.get_objects() if type(one) is type(lazy_pattern(""))]
    assert len(patterns) > 100
    assert all(isinstance(pattern.groups, int) for pattern in patterns)


UNITS = [
    *(
        "eyJ",
        "A",
        "a.",
        "-eyJ",
        "a@",
        "@a.",
        "あ",
        "あ@",
        "1",
        "1 ",
        "+1 ",
        "\\",
        "%25",
        "sk-",
        "://a:",
        "$CRED{",
    ),
    *(
        "token=",
        'token="a ',
        "token: a ",
        '"password":[',
        "phone ",
        "curl ",
        "mysql ",
        "'curl',",
        "DE89 ",
        "\u0301",
        "<token>",
    ),
    *(
        "-----BEGIN PRIVATE KEY-----",
        "-----END PRIVATE KEY----- ",
        "password is ",
        "?key=",
        "--token ",
        "email=",
    ),
    *("token=a(", "password=a.", "\npassword: ", "address:", "cookie: a=", "token=/", "[secret]"),
    *(
        '{"a',
        '{"a":"{"',
        "[",
        '{"name":"A b",',
        "token=a&",
        "<a>",
        "<a b='",
        "ssn,a\n",
        "a:\n ",
        "- ",
        "set ",
    ),
    *("user_id=1234 ", "Name: A, ", "(a) values (", "key Zq8x3LmN0pZq8x3Lm ", "a:a", "echo ", "住所は", "a|"),
    *("password=aaaaaaaa ", "Customer Ann ", "password: |\n ", "Authorization: a ", "zip ", "token='`"),
    *("| ssn | 1 |\n", "<td>ssn</td>", "ssn  a  b\n", "a  ", "'a ", "\n ", "&amp;", "login(a,", "-a"),
    *("Address:\n1 A", "ssn == '", "氏名 ", "live at 1 A", 'variable "password" {', "first_name=a"),
]
ALL_HINTS = " ann@example.com 555-123-2002 123456789012 DE89 3704 token=x eyJ curl PRIVATE KEY\n<ssn is 1"


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.long
def test_work_grows_no_faster_than_the_text(unit):
    def cost(size):
        started = time.thread_time()  # the machine's load does not count
        assert "ann@example.com" not in REDACTOR.mask(unit * (size // len(unit.encode())) + ALL_HINTS)
        return time.thread_time() - started

    # Quadratic would be 256 times. A second try rules out a garbage collection during the first.
    assert any(cost(64 * 1024) < 16 * 4 * cost(4 * 1024) + 0.1 for _ in range(2))
