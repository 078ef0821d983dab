"""Hints only save time. A text must lose the same with them as when every rule runs."""

import json
from types import SimpleNamespace

import pytest

from sealtrail.privacy.finders import scanner
from sealtrail.privacy.finders.hints import Hint
from sealtrail.privacy.redactor import Redactor
from tests.privacy import corpus, test_personal, test_rules

FIELDS = {"mothers_maiden_name": "Quill", "zip": "78750", "生年月日": "平成2年1月2日", "pin": "1234"}
FORMS = [
    "{} {}",
    "--{} {}",
    "{} = {}",
    "my {} is {}",
    "{} (old): {}",
    "{} - {}",
    "| {} | {} |",
    "{}\ta\n{}\tb",
]


@pytest.fixture
def without_hints(monkeypatch):
    monkeypatch.setattr(scanner, "compile_hints", lambda _: SimpleNamespace(Match=lambda _: list(Hint)))
    return Redactor()


@pytest.mark.long
def test_no_hint_keeps_a_rule_from_what_it_would_find(without_hints):
    templates = test_personal.OBJECTS + test_personal.TEXTS + test_personal.CUT_OFF
    wholes = [
        *(test_rules.split(*example)[0] for example in test_rules.EXAMPLES + test_rules.CUT_OFF),
        *(test_personal.split(template)[0] for template in templates),
        *(value for _, value, _ in corpus.samples(each=1) if isinstance(value, str)),
        *(form.format(*field) for form in FORMS for field in FIELDS.items()),
    ]
    # One find in a text would set the hint for the others, so each part is tried alone as well.
    texts = {part for whole in wholes for part in (whole, *whole.split("\n"), *whole.split(", "))}
    values = [value for text in sorted(texts) for value in (text, [text], json.dumps(text))]
    with_hints = test_personal.REDACTOR
    assert [value for value in values if with_hints.mask(value) != without_hints.mask(value)] == []
