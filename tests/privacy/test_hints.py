"""Hints only save time. A text must lose the same with them as when every rule runs."""

import json

import pytest

from tests.privacy import corpus, examples, rule_texts, test_personal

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


def passed_over(values):
    with_hints, without_hints = test_personal.REDACTOR, rule_texts.without_first_pass()
    return [value for value in values if with_hints.mask(value) != without_hints.mask(value)]


@pytest.mark.slow
@pytest.mark.parametrize("each", [5, pytest.param(100, marks=pytest.mark.long)])
def test_no_pattern_of_a_rule_lacks_its_hint(each):
    texts = list(rule_texts.texts(seed=0, each=each))
    assert sum(test_personal.REDACTOR.mask(text) != text for text in texts) > 20 * each
    assert passed_over(value for text in texts for value in (text, [text])) == []


@pytest.mark.long
def test_no_hint_keeps_a_rule_from_what_it_would_find():
    templates = test_personal.OBJECTS + test_personal.TEXTS + test_personal.CUT_OFF
    wholes = [
        *(examples.split(*example)[0] for example in examples.EXAMPLES + examples.CUT_OFF),
        *(test_personal.split(template)[0] for template in templates),
        *(value for _, value, _ in corpus.samples(each=1) if isinstance(value, str)),
        *(form.format(*field) for form in FORMS for field in FIELDS.items()),
    ]
    # One find in a text would set the hint for the others, so each part is tried alone as well.
    texts = {part for whole in wholes for part in (whole, *whole.split("\n"), *whole.split(", "))}
    values = [value for text in sorted(texts) for value in (text, [text], json.dumps(text))]
    assert passed_over(values) == []


@pytest.mark.parametrize(
    "text",
    [
        "docker run --name Ann Lee",
        "guest is 山田 花子 (ID 2Su4)",
        "PK02 454 2 2…",
        "+1415-555.0123",
        "会員番号ab1234",
        "Guest Émile Roy (ID c17)",
    ],
)
def test_these_get_past_the_first_pass(text):
    assert test_personal.REDACTOR.mask(text) != text


def test_attributes_that_were_harmless_do_not_vouch_for_others():
    def redacted(caller, **fields):
        event = {"agent_id": "a", "attributes": {"sealtrail.caller": caller}, **fields}
        return test_personal.REDACTOR.redact(event, event).get("attributes")

    for _ in range(2):
        assert redacted("billing") is None
        assert redacted("Ann Lee") == {"sealtrail.caller": "[name]"}
        assert redacted("billing", arguments={"password": "billing"}) == {"sealtrail.caller": "[secret]"}
        assert redacted("billing", personal_data_fields=["attributes"]) == {"sealtrail.caller": "[personal]"}


@pytest.mark.long
def test_real_calls_lose_the_same_without_the_first_pass(shared_data):
    calls = map(json.loads, (shared_data / "tool-calls.jsonl").read_text(encoding="utf-8").splitlines())
    values = {json.dumps([call["arguments"], call["result_summary"]]) for call in calls}
    assert passed_over(map(json.loads, sorted(values))) == []
