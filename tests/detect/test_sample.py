"""Version 1 of the detectors' state, and the findings and ids that go with it. The sample never changes.

For each rule it holds records, the state topic after the first of them, and the findings before and after.
"""

from pathlib import Path

import msgspec
import pytest

from sealtrail.detect.state import parse_state
from sealtrail.errors import ConfigError
from sealtrail.rules.registry import REGISTRY
from sealtrail.settings.topics import ALL_RULES
from tests.detect.driver import Driver


class Sample(msgspec.Struct):
    policy: str
    records: list[list[tuple[int, bytes]]]  # before the state was saved, and after; each with its second
    state: dict[str, bytes]
    findings: dict[str, list[list[dict]]]


SAMPLE = msgspec.json.decode(
    (Path(__file__).parents[1] / "samples/detectors/v1.json").read_bytes(), type=Sample
)


def findings_from(driver, records):
    for second, value in records:
        driver.feed(value, at=second)
    return driver.findings


def without_wording(findings):
    return [finding | {"message": ""} for finding in findings]


@pytest.mark.parametrize("rule", ALL_RULES)
def test_the_same_records_give_the_same_findings_and_ids(rule):
    found = findings_from(Driver(rule, SAMPLE.policy), SAMPLE.records[0])
    assert without_wording(found) == without_wording(SAMPLE.findings[rule][0]) != []


@pytest.mark.parametrize("rule", ALL_RULES)
def test_a_rule_goes_on_from_the_stored_state(rule):
    driver = Driver(rule, SAMPLE.policy)
    driver.take_over({key.encode(): value for key, value in SAMPLE.state.items()})
    found = findings_from(driver, SAMPLE.records[1])
    assert without_wording(found) == without_wording(SAMPLE.findings[rule][1]) != []


def test_every_rule_in_the_registry_has_its_topic():
    assert tuple(REGISTRY) == ALL_RULES


def test_a_newer_state_stops_only_the_rule_that_it_is_for():
    records = [(b"clock", b""), (b"2/allowlist/0/cursor", b"new")]
    assert parse_state("credentials", ["0"], records) == {"0": {}}
    with pytest.raises(ConfigError, match="newer sealtrail"):
        parse_state("allowlist", ["0"], records)
