import pytest

from sealtrail.chain.witness import parse_witness_policy
from sealtrail.errors import FormatError
from tests.support.notaries import StandInWitness
from tests.verify.builder import KEY, hour

A, B, C = (StandInWitness(name).vkey for name in "abc")
WITNESSES = f"witness a {A} https://a.test/#x\nwitness b {B}\nwitness c {C}\n"


def test_nested_groups_are_met_when_their_last_needed_member_is():
    policy = parse_witness_policy(
        f"# ours\r\nlog {KEY.public.format()}\n{WITNESSES}\n\tGROUP ab  ANY a b # either\n"
        "group top 2 ab c\nquorum top"
    )
    a, b, c = policy.witnesses.values()
    assert a.url == "https://a.test/#x"
    assert policy.quorum_at({a: hour(1), b: hour(2)}) is None
    assert policy.quorum_at({a: hour(5), b: hour(3), c: hour(1)}) == hour(3)


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ("", "exactly one"),
        ("quorum a\nquorum b", "exactly one"),
        ("quorum d", "line 4: the quorum"),
        (f"witness d {A}", "listed twice"),
        ("group a any b", "taken"),
        ("group g 2 a a", "member twice"),
        ("group g any a\ngroup h any a", "member twice"),
        ("group g any d", "not the name"),
        ("group g 0 a", "count from 1 to 1"),
        ("group g 3 a b", "count from 1 to 2"),
        (f"witness d {KEY.public.format()}", "cosigning key"),
        (f"witness d x{StandInWitness('d').vkey}", "does not match its id"),
        (f"witness d {StandInWitness('d').vkey} d.test", "starts with https"),
        ("witnesses a", "expected"),
    ],
)
def test_a_wrong_policy_is_refused_with_its_cause(more, complaint):
    with pytest.raises(FormatError, match=complaint):
        parse_witness_policy(WITNESSES + more)
