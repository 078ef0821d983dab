"""What the rules replace, and what they leave."""

import collections
import json
import random
import uuid
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.privacy.key import PrivacyKey
from sealtrail.privacy.redactor import Redactor
from sealtrail.writer.values import Converter
from tests.privacy import corpus
from tests.privacy.examples import AWS, CUT_OFF, EXAMPLES, GITHUB, JWT, ORDINARY, PEM, REDACTOR, split

KEY = PrivacyKey(b"k" * 32)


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
