import json
from pathlib import Path

import pytest

from sealtrail.chain.keys import SigningKey
from sealtrail.errors import ConfigError
from sealtrail.events.signing import sign_event
from sealtrail.policy.load import parse_policy
from sealtrail.rules.pipeline.episodes import MAX_OPEN, MAX_OPEN_PER_AGENT
from tests.detect.events import POLICY, created, named
from tests.detect.pipeline.driver import Driver, event

EXPECTED = '[max_silence_seconds]\n"writer-1" = 60\n'


def test_the_manuals_policy_expects_an_agent():
    page = (Path(__file__).parents[3] / "docs" / "alerts.md").read_text()
    driver = Driver(page.partition("```toml\n")[2].partition("```")[0]).idle_until(0)
    assert driver.idle_until(901).alerts() == [("silent_agent", 1)]


def test_junk_is_one_alert_with_a_final_count():
    driver = (
        Driver().feed(b"\0", b"", b"junk", b"\xc3\x01" + bytes(30)).feed(event()[:-1], event() + b"x", at=5)
    )
    assert driver.idle_until(604).alerts() == [("undecodable_record", 1)]
    assert driver.idle_until(605).alerts() == [("undecodable_record", 6)]
    assert [evidence["data"]["offset"] for evidence in driver.findings[-1]["evidences"]] == [0, 5]


@pytest.mark.parametrize(
    ("dated", "captured", "kinds"),
    [
        (-900, "live", []),
        (300, "live", []),
        (-901, "live", ["backdated_event"]),
        (86_400, "afterwards", ["future_dated_event"]),
        (-(10**8), "imported", []),
    ],
)
def test_dates_are_judged_by_the_brokers_clock(dated, captured, kinds):
    assert [kind for kind, _ in Driver().feed(event(dated=dated, captured=captured)).alerts()] == kinds


def test_an_error_event_gives_its_type_and_never_its_message():
    [finding] = Driver().feed(event(kind="error", error_type="E" * 5000, message="private")).findings
    assert (named(finding, "agent"), named(finding, "role")) == (["writer-1"], ["writer"])
    assert "private" not in json.dumps(finding)
    assert len(finding["message"]) < 400


def test_bad_and_missing_signatures_alert_and_are_no_sign_of_life():
    key, other = SigningKey.generate("writers"), SigningKey.generate("writers")
    signers = f'[signers.writers]\nagents = ["writer-*"]\nkeys = ["{key.public.format()}"]\n'
    value = event()
    driver = Driver(signers + EXPECTED).feed(value, headers=[sign_event(key, value)])
    assert driver.feed(event(agent="researcher-1")).alerts() == []
    driver.feed(value, at=50).feed(value, at=50, headers=[sign_event(other, value)]).idle_until(61)
    assert driver.alerts() == [("bad_signature", 1), ("missing_signature", 1), ("silent_agent", 1)]


def test_floods_share_episodes_and_crowd_out_no_other_kind():
    driver = Driver(restarts=False)
    driver.feed(*(event(kind="error", error_type=f"E{n}") for n in range(500)))
    assert len(driver.findings) == MAX_OPEN_PER_AGENT + 1
    driver.feed(
        *(event(kind="error", agent=f"{who}-{n}") for who in ("made-up", "writer") for n in range(2500))
    )
    alerts = driver.feed(event(dated=86_400)).idle_until(600).alerts()
    assert len(alerts) == MAX_OPEN + 2
    assert sum(count for kind, count in alerts if kind == "error_event") == 5500
    assert ("future_dated_event", 1) in alerts
    assert list(driver.saved()) == ["clock"]


@pytest.mark.parametrize("restarts", [True, False])
def test_silence_alerts_once_and_stays_open_until_the_agent_is_back(restarts):
    driver = Driver(EXPECTED, restarts=restarts).feed(event()).feed(event(), at=60).idle_until(120)
    assert driver.findings == []
    driver.feed(event(captured="imported"), at=120).idle_until(121)
    assert len(driver.findings) == 1
    assert len(driver.idle_until(5000).findings) == 1
    for at in range(6000, 6700, 50):
        driver.feed(event(dated=at), at=at)
    assert [finding["activity_name"] for finding in driver.findings] == ["Create", "Close"]
    assert len(created(driver.idle_until(7000).findings)) == 2


def test_agents_that_never_wrote_are_silent_until_the_policy_drops_them():
    driver = Driver("[max_silence_seconds]\n" + "".join(f"a{n} = 60\n" for n in range(300)))
    assert driver.idle_until(0).idle_until(60).alerts() == []
    alerts = driver.idle_until(61).report_counts().alerts()
    assert (len(alerts), sum(count for _, count in alerts)) == (MAX_OPEN + 1, 300)
    driver.policy = parse_policy(POLICY)
    driver.restart()
    assert driver.idle_until(100).idle_until(700).saved() == {}


@pytest.mark.parametrize("line", ['"writer-*" = 60', 'a = "60"', "a = 0", "a = true", "a.b = 60"])
def test_a_wrong_expectation_shows_the_right_form(line):
    with pytest.raises(ConfigError, match='"billing-01" = 900'):
        parse_policy(f"{POLICY}[max_silence_seconds]\n{line}")
