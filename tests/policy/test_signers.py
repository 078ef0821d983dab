import pytest

from sealtrail.base.times import parse_ns
from sealtrail.chain.keys import SigningKey
from sealtrail.errors import ConfigError
from sealtrail.events.signing import SIGNATURE_HEADER, sign_event
from sealtrail.policy.load import parse_policy
from sealtrail.policy.predicates import judge_signature

OURS, RETIRED, THEIRS, UNKNOWN = (SigningKey("key", bytes([number]) * 32) for number in range(4))
ROLES = '[roles.all]\nagents = ["*"]\n'
POLICY = parse_policy(f"""{ROLES}
[signers.research]
agents = ["researcher-*"]
keys = ["{OURS.public.format()}", "{RETIRED.public.format()} until=2026-01-01"]

[signers.support]
agents = ["support-*"]
keys = ["{THEIRS.public.format()}"]
required = false
""")
VALUE = b"an event"


def judge(agent_id, headers, value=VALUE, time="2026-06-01"):
    return judge_signature(POLICY, agent_id, value, headers, parse_ns(time))


@pytest.mark.parametrize(
    ("agent_id", "key", "verdict"),
    [
        ("researcher-1", OURS, "good"),
        ("researcher-1", None, "missing"),
        ("researcher-1", THEIRS, "bad"),
        ("researcher-1", UNKNOWN, "bad"),
        ("researcher-1", RETIRED, "bad"),
        ("support-1", None, "unsigned"),
        ("support-1", OURS, "bad"),
        ("other", None, "unsigned"),
        ("other", UNKNOWN, "unsigned"),
        ("other", OURS, "bad"),
    ],
)
def test_a_key_speaks_only_for_its_agents(agent_id, key, verdict):
    assert judge(agent_id, key and [sign_event(key, VALUE)]) == verdict


def test_a_retired_key_holds_for_its_time_and_sealed_headers_read_alike():
    name, signature = sign_event(RETIRED, VALUE)
    assert judge("researcher-1", ((b"other", None), (name.encode(), signature)), time="2025-06-01") == "good"


def test_any_change_to_value_or_header_is_bad():
    name, signature = sign_event(OURS, VALUE)
    flipped = [signature[:at] + bytes([signature[at] ^ 1]) + signature[at + 1 :] for at in range(69)]
    for wrong in (*flipped, signature[:-1], signature + b"\0", b"", None):
        assert judge("researcher-1", [(name, wrong)]) == "bad"
    assert judge("researcher-1", [(name, signature)], value=VALUE + b"!") == "bad"
    assert judge("researcher-1", [(name, signature)] * 2) == "bad"


def test_a_signature_made_for_a_note_does_not_sign_an_event():
    assert judge("researcher-1", [(SIGNATURE_HEADER, b"\x01" + OURS.public.id + OURS.sign(VALUE))]) == "bad"


def test_a_private_key_in_the_policy_is_refused_and_not_shown():
    with pytest.raises(ConfigError, match=r"signers\.a.*private key") as raised:
        parse_policy(f'{ROLES}[signers.a]\nagents = ["*"]\nkeys = ["{OURS.format()}"]')
    assert OURS.format()[-20:] not in str(raised.value)
