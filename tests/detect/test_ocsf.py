from sealtrail.ocsf.alert import MAX_NAME_CHARS, bounded, parse_alert, pipeline_notice
from tests.detect.ocsf import valid_finding


def loss(identity="events/0/10", time_ms=1):
    details = {"topic": "events", "partition": 0}
    return pipeline_notice(kind="loss", identity=identity, message="Lost.", time_ms=time_ms, details=details)


def test_a_pipeline_notice_is_valid_ocsf():
    uid, value = loss()
    finding = valid_finding(value)
    assert finding["finding_info"]["uid"] == uid
    assert finding["finding_info"]["analytic"]["name"] == "pipeline"
    assert finding["unmapped"]["partition"] == 0


def test_a_parsed_alert_encodes_to_the_same_bytes():
    _, value = loss()
    assert parse_alert(value).encode() == value


def test_its_id_follows_its_identity_and_not_its_time():
    assert loss(time_ms=1)[0] == loss(time_ms=2)[0] != loss("events/0/11")[0]


def test_long_names_are_cut_and_stay_apart():
    first, second = bounded("x" * 5000 + "a"), bounded("x" * 5000 + "b")
    assert len(first) == MAX_NAME_CHARS
    assert first != second
