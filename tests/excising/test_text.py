import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from sealtrail.chain.links import Record
from sealtrail.events.content import split
from sealtrail.excising.selectors import Holding, Parts
from tests.investigating.archives import call

TEXTS = [
    'pa"ss\\wörd/1 & 2+2',
    "line one\nline two",
    "100%41\\n literal",
    "合言葉は青い隼です",
    "nevermore-\U0001f511",
]
SPELLINGS = {
    "plain": str,
    "inside a word": lambda text: f"x{text}y",
    "json": json.dumps,
    "json in json": lambda text: json.dumps({"body": json.dumps({"key": text})}),
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "json in a url in json": lambda text: json.dumps("?q=" + quote(json.dumps({"key": text}))),
    "html": html.escape,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "base64": lambda text: base64.b64encode(f"user:{text}".encode()).decode(),
    "base64 in lines": lambda text: base64.encodebytes(f"{'x' * 50}{text}".encode()).decode(),
    "base64 in lines in json": lambda text: json.dumps(
        base64.encodebytes(f"{'x' * 49}{text}".encode()).decode()
    ),
    "hex": lambda text: f"key={text}".encode().hex(),
    "hex in capitals and lines": lambda text: text.encode().hex("\n", 5).upper(),
}


def is_taken(given, recorded):
    value, header = split(call(result_summary=recorded))
    record, selector = Record(0, 0, None, (), value), Holding(given)
    return selector.may_match(record, (header,)) and selector.takes(Parts(record, (header,), {}))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_text_is_found_in_any_spelling_and_another_is_not(spell):
    for text in TEXTS:
        assert is_taken(text, spell(text)), text
        assert not is_taken(text, spell(text[:4] + "_" + text[4:])), text


def test_a_text_may_be_given_as_a_file_holds_it_or_as_cat_prints_it():
    for text in TEXTS[:2]:
        assert is_taken("\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n", text)
        assert is_taken(json.dumps(text)[1:-1], text)


def test_a_length_that_looks_like_a_backslash_hides_nothing():
    recorded = 'no\\"pe-123'.ljust(ord("\\") // 2, "x")
    assert is_taken('no"pe-123', recorded)
