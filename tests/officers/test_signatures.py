"""What a signature covers, and which orders a book heeds."""

import json
from hashlib import sha256
from pathlib import Path

import pytest
from msgspec.structs import replace

from sealtrail.errors import ConfigError
from sealtrail.officers import OfficersFile
from sealtrail.officers.acts import RecordedAct, signed_attributes
from sealtrail.officers.readings import read_reading
from sealtrail.officers.roster import officers_in
from sealtrail.orders.book import OrderBook
from sealtrail.orders.format import PublishedPolicy, Resume, parse_order, signed_by
from sealtrail.policy.load import load_policy
from tests.officers.office import DANA, ELI, MAX, ROLES, table

SAMPLE = Path(__file__).parents[1] / "samples" / "officers"
NOW_MS = 1_800_000_000_000  # in January 2027
PLACE = "cluster/sealtrail.orders"
OFFICERS = officers_in(table(DANA, ELI))
EVENT = {
    "kind": "operator_action",
    "event_id": "e1",
    "agent_id": "dana",
    "timestamp": 1,
    "action": "erased",
    "reason": "ticket 7",
    "details": "{}",
}


def signed(key=DANA, **changes):
    event = EVENT | changes
    return RecordedAct(event | {"attributes": signed_attributes(event, "topic", key)}, NOW_MS, "topic")


def policy(key, issued_ms, *officers, place=PLACE):
    text = table(*officers) if officers else ""
    order = PublishedPolicy(sha256(text.encode()).hexdigest(), text, "dana", issued_ms=issued_ms)
    return signed_by(key, replace(order, by=key.public.name), place) if key else order


def book_of(*orders, own=OFFICERS):
    book = OrderBook(lambda: own)
    book.place = PLACE
    for number, order in enumerate(orders):
        book.apply(order, NOW_MS + number)
    return book


@pytest.mark.parametrize("field", EVENT)
def test_a_signature_covers_each_field(field):
    act = signed()
    assert act.is_signed(OFFICERS)
    assert not act._replace(event=act.event | {field: "eli"}).is_signed(OFFICERS)


def test_a_signature_counts_only_in_its_own_name_deployment_and_time():
    assert not signed(ELI).counts(OFFICERS) and not signed(MAX, agent_id="max").counts(OFFICERS)
    assert not signed()._replace(topic_id="another").counts(OFFICERS)
    assert not signed().counts(officers_in(table(f"{DANA.public.format()} until=2027-01-01")))
    assert signed().counts(officers_in(table(f"{DANA.public.format()} until=2028-01-01")))
    assert signed(MAX).counts(officers_in(table(DANA, since="2028-01-01")))
    assert all(signed(MAX, action=action).counts(OFFICERS) for action in ("hold_placed", "stop"))


@pytest.mark.parametrize("junk", ["", "[", "[" * 100_000, '{"sealtrail.signature": 1}', None], ids=range(5))
def test_junk_is_no_signature(junk):
    assert not RecordedAct(EVENT | {"attributes": junk}, NOW_MS, "topic").counts(OFFICERS)


def test_a_book_heeds_only_a_resume_that_an_officer_signed_for_this_stop_and_place():
    good = signed_by(DANA, Resume("a", "dana"), PLACE)
    bad = (Resume("b", "dana"), replace(good, id="c"), signed_by(MAX, Resume("d", "max"), PLACE))
    assert list(book_of(*bad, signed_by(DANA, Resume("e", "dana"), "elsewhere"), good).resumed) == ["a"]


def test_nobody_makes_themselves_an_officer_or_brings_back_an_old_policy():
    first, second = policy(DANA, 1, DANA, ELI), policy(ELI, 2, ELI)
    for last in (policy(MAX, 3, MAX), policy(None, 3), policy(DANA, 3, DANA), policy(ELI, 1, DANA, ELI)):
        assert book_of(first, second, last).policy == second
    assert book_of(policy(MAX, 1, MAX)).policy is None


def test_a_policy_file_that_is_half_saved_keeps_its_officers(tmp_path):
    (path := tmp_path / "policy.toml").write_bytes(
        b"\xef\xbb\xbf" + table(DANA).replace("\n", "\r\n").encode()
    )
    officers = OfficersFile(path)
    for text in ("", "[officers", table(DANA)[:30]):
        assert officers().keys == (DANA.public,)
        path.write_text(text)
    assert officers().keys == (DANA.public,)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[officers]\n", "takes `since`"),
        (table(DANA, since="soon"), "is no time"),
        (table("dana"), "NAME\\+ID\\+KEY"),
        (table(DANA.format()), "private key"),
    ],
    ids=range(4),
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "policy.toml").write_text(ROLES + text)
    with pytest.raises(ConfigError, match=cause) as refusal:
        load_policy(tmp_path / "policy.toml")
    assert DANA.format()[-20:] not in str(refusal.value)


def test_the_first_format_is_still_read_and_is_as_the_manual_says():
    officers = load_policy(SAMPLE / "policy.toml").officers
    act = RecordedAct(**json.loads((SAMPLE / "reading.json").read_text()))
    assert act.is_signed(officers) and read_reading(act.event).command == "query"
    fields = ("event_id", "agent_id", "timestamp", "action", "reason", "details")
    texts = [text.encode() for text in (act.topic_id, *(str(act.event[name]) for name in fields))]
    digest = sha256(b"".join(len(text).to_bytes(8) + text for text in texts)).digest()
    assert DANA.public.signed(b"\xffsealtrail act v1\x00" + digest, bytes.fromhex(act.signature))
    orders = [
        parse_order(line, by_detector=False) for line in (SAMPLE / "orders.jsonl").read_bytes().splitlines()
    ]
    book = book_of(*orders, own=officers)
    assert book.policy and book.resumed and all(book.is_signed(order, NOW_MS) for order in orders)
