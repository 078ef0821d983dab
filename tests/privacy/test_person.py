import json
from urllib.parse import quote, quote_plus

import pytest

from sealtrail.events.codec import decode, encode
from sealtrail.people.person import Person
from sealtrail.privacy.finders.personal import identifier_of, identifiers_typed
from sealtrail.privacy.finders.scanner import Scanner
from sealtrail.privacy.marks import Identifier

MIA, LI = "m" * 16, "l" * 16
PARTS = {Identifier("personal", "mia"): [MIA], Identifier("personal", "li"): [LI]}


def forms(typed, value, known=None):
    """Through the wire format, so that the quick test of the bytes is held to the same answer."""
    call = {"kind": "tool_call", "event_id": "e", "agent_id": "a", "timestamp": 1, "tool_name": "t"}
    record = encode({**call, "execution_status": "success", "arguments": json.dumps(value)})
    person = Person([typed], known or {})
    found = person.forms_in(decode(record))
    assert person.forms_in({"arguments": value}) == found
    assert not found or person.may_be_in(record.decode(errors="replace"))
    return found


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("Ann Lee", "for ANN   lee."),
        ("Ann Lee", "Dear\nAnn\r\nLee"),
        ("Ann Lee", "Ａｎｎ\u3000Ｌｅｅ"),
        ("Ann Lee", "Lee, Ann"),
        ("Lee, Ann", "Ann Lee"),
        ("Ann Lee", "signed Ann J. Lee"),
        ("Dr. Ann J. Lee", "Lee, Ann"),
        ("3 May 1980", "born 1980-05-03"),
        ("1980-05-03", "born May 3, 1980"),
        ("Ann Lee", "?q=" + quote_plus("Ann Lee")),
        ("Ann Lee", {"first": "Ann", "last": "Lee"}),
        ("Ann Lee", "{'first': 'Ann', 'last': 'Lee'}"),
        ("Ann Lee", {"Ann Lee": 1}),
        ("José Núñez", json.dumps({"body": json.dumps({"to": "JOSÉ NÚÑEZ"})})),
        ("José Núñez", quote(quote("Jose\u0301 Núñez"))),
        ("Sean O'Neil", "Sean O\u2019Neil"),
        ("Sean O'Neil", "<b>Sean O&#39;Neil</b>"),
        ("Strauß", "STRAUSS"),
        ("nancy", "C:\\Users\\nancy\\notes"),
        ("mia_li_3668", "/users/Mia_Li_3668/orders"),
        ("mia_li_3668", "order_mia_li_3668_2"),
        ("ann@example.com", "mailto:Ann%40example.com."),
        ("+1 415 555 2671", "(415) 555-2671"),
        ("415.555.2671", {"n": 14155552671}),
        ("+442079460958", "+44 (0)20 7946 0958"),
        ("de89370400440532013000", "DE89 3704 0044 0532 0130 00"),
        ("山田 太郎", "お客様の山田太郎様"),
        ("山田太郎", "山田\u3000太郎"),
        ("𠮷田", "𠮷田さん"),
        ("サトウ", "ｻﾄｳ"),
        ("Ann", "担当はAnnです"),
        ("김민수", "김민수님께"),
        ("สมชาย", "คุณสมชายครับ"),
    ],
)
def test_clear_text_is_found_however_it_is_written(typed, value):
    assert forms(typed, value) == {"clear"}


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("Ann", "planning Anna Joann"),
        ("Ann", json.dumps("Année")),
        ("Ann", quote("Année")),
        ("Jose", "Joséphine"),
        ("Al An", "Alan"),
        ("Ann Lee", "Ann Leeds met Bo Lee"),
        ("Ann Lee", {"first": "Ann", "last": "Wu"}),
        ("mia_li_3668", "mia_li_36681"),
        ("ann@example.com", "joann@example.com mary.ann@example.com ann@example.com.au"),
        ("415 555 2671", "94155552671 41555526710"),
        ("Name", "[name:abcdefghijklmnop]"),
        ("Ann", "&#" + "9" * 5000 + "; %41"),
    ],
)
def test_another_word_or_person_is_not_found(typed, value):
    assert forms(typed, value) == set()


def test_a_name_is_found_by_the_pseudonyms_of_all_its_words():
    assert forms("Mia Li", [f"[name:{MIA}]", f"[personal:{LI}]"], PARTS) == {"name_parts"}
    assert forms("Mia Li", [f"[name:{MIA}]", "Li"], PARTS) == {"name_parts", "clear"}
    assert forms("Mia Li", [f"[name:{MIA}]", "Wong"], PARTS) == set()
    assert forms("Mia", [f"[name:{MIA}]"], PARTS) == {"pseudonym"}


WORDS = {word: f"[name:{word[0].lower() * 16}]" for word in ("Mia", "Li", "Noah", "Kovacs")}


def traveller(first, last, **more):
    return {"first_name": first, **more, "last_name": last}


@pytest.mark.parametrize(
    "spell", [lambda value: value, json.dumps, repr], ids=["object", "JSON text", "repr"]
)
@pytest.mark.parametrize("in_clear", [False, True])
@pytest.mark.parametrize(
    ("value", "together"),
    [
        ([traveller("Noah", "Kovacs"), traveller("Mia", "Li")], True),
        (traveller("Mia", "Li", middle="Noah", note="x" * 99, spouse=traveller("Noah", "Kovacs")), True),
        ({"family": "Li", "given": ["Mia"]}, True),
        ([traveller("Mia", "Kovacs"), traveller("Noah", "Li")], False),
        ([traveller("Noah", "Li"), traveller("Mia", "Kovacs")], False),
        (traveller("Mia", "Kovacs", spouse=traveller("Noah", "Li")), False),
        ([["Mia", "Kovacs"], ["Noah", "Li"]], False),
    ],
)
def test_the_words_of_a_name_count_only_in_one_object(value, together, in_clear, spell):
    text = json.dumps(value)
    for word, mark in () if in_clear else WORDS.items():
        text = text.replace(word, mark)
    expected = {"clear" if in_clear else "name_parts"} if together else set()
    assert forms("Mia Li", spell(json.loads(text)), PARTS) == expected


@pytest.mark.parametrize(
    ("text", "together"),
    [
        ("Dear {Mia} {Li},", True),
        ("last_name: {Li}\nfirst_name: {Mia}", True),
        ("<first>{Mia}</first><middle>{Noah}</middle><last>{Li}</last>", True),
        ('[{{"first": "{Mia}", "note": "' + "x" * 99 + '", "last": "{Li}", "cut', True),
        ("{Mia} met {Li}", False),
        ("first: {Noah}\nlast: {Li}\nfirst: {Mia}\nlast: {Kovacs}", False),
    ],
)
def test_the_words_of_a_name_count_only_side_by_side_in_a_text(text, together):
    assert forms("Mia Li", text.format(**WORDS), PARTS) == ({"name_parts"} if together else set())


def keyed_as(field, value):
    [found] = Scanner().scan(json.dumps({field: value}, ensure_ascii=False))
    return found.identifier


@pytest.mark.parametrize(
    ("field", "spellings"),
    [
        ("full_name", ["Ivy Marsh", "Marsh, Ivy", "MARSH Ivy", "Ms. Ivy Marsh", "Ivy J. Marsh"]),
        ("full_name", ["Zoë Abel", "Abel, Dr. Zoë K.", "Prof Zoë K L Abel", "abel,zoë"]),
        ("dob", ["1980-05-03", "3 May 1980", "May 3rd, 1980", "03-MAY-1980", "1980/5/3", "1980年5月3日"]),
        ("dob", ["1975-09-25T00:00:00Z", "25.09.1975", "9/25/1975", "19750925", "25th of Sept. 1975"]),
    ],
)
def test_a_name_or_a_birth_date_has_one_key_in_all_its_spellings(field, spellings):
    [identifier] = {keyed_as(field, spelling) for spelling in spellings}
    assert all(identifier in identifiers_typed(spelling) for spelling in spellings)


@pytest.mark.parametrize(
    ("field", "recorded", "typed"),
    [
        ("full_name", "I. Marsh", "J. Marsh"),
        ("full_name", "Nguyen Van A", "Nguyen Van B"),
        ("full_name", "Ivy Marsh Jr.", "Ivy Marsh"),
        ("dob", "03/05/1980", "3 May 1980"),
        ("dob", "1980-05-03", "05/03/1980"),
    ],
)
def test_what_may_be_another_name_or_date_has_another_key(field, recorded, typed):
    assert keyed_as(field, recorded) not in identifiers_typed(typed)


def test_a_value_marked_personal_is_keyed_as_written_and_still_found():
    assert identifier_of("Quill,  Zed") == Identifier("personal", "quill, zed")
    assert identifier_of("Quill,  Zed") in identifiers_typed("Mr Zed Quill")


def test_a_date_that_can_be_read_in_two_ways_gets_a_hint():
    [hint] = Person(["3 May 1980", "03/05/1980"], {}).hints()
    assert hint.startswith("Identifier 2 is a date")
