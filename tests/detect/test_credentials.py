import json

import pytest

from tests.detect.driver import Driver
from tests.detect.events import POLICY, call, named
from tests.detect.ocsf import valid_finding

TIED = POLICY + '[credentials.search_api_key]\ntools = ["web_*"]\nhosts = ["*.Search.example"]\n'
MARK = "[secret:bq5xw3n2hk7tdm4a]"
CUT = "[cut: 9000 bytes, sha256:00]"


def reasons(*values, policy=TIED):
    findings = Driver("credentials", policy).feed(*values).findings
    return [valid_finding(json.dumps(finding))["unmapped"]["kind"] for finding in findings]


def using(*hosts, **fields):
    return call(credential_handles_used=["search_api_key"], destination_hosts=list(hosts), **fields)


def leaking(arguments, **fields):
    return call(secret_fingerprints=["bq5xw3n2hk7tdm4a"], arguments=json.dumps(arguments), **fields)


def test_a_handle_may_go_only_where_it_is_tied():
    assert reasons(using(), using("api.search.example"), call(destination_hosts=["else.example"])) == []
    assert reasons(using(tool="read_file")) == ["untied_tool"]
    assert reasons(using("else.example", tool="read_file"), policy=POLICY) == []
    driver = Driver("credentials", TIED).feed(using("a.search.example", "a.example"), using("b.example"))
    assert [named(finding, "credential") + named(finding, "host") for finding in driver.findings] == [
        ["search_api_key", "a.example"],
        ["search_api_key", "b.example"],
    ]


def test_no_pattern_approves_what_was_cut_from_a_list():
    anything = '[roles.r]\nagents = ["*"]\ncredentials = ["*"]\n[credentials.search_api_key]\nhosts = ["*"]'
    assert reasons(using("a.example"), policy=anything) == []
    assert reasons(using("a.example", CUT), policy=anything) == ["untied_host"]
    assert reasons(call(credential_handles_used=[CUT]), policy=anything) == ["unapproved_credential"]


def test_damaged_hosts_hide_no_handle():
    value = using("api.search.example")
    assert reasons(value[: value.index(b"api.search") + 3]) == ["untied_host"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"api_key": MARK},
        {"command": f"curl -H 'Authorization: Bearer {MARK}'"},
        {"password": MARK, "headers": [{"token": MARK}]},
        {"password": f"see {MARK}"},
        {"password": MARK, "body": f"long {CUT}"},
        {MARK: 1, "password": MARK},
        {"no": "mark"},
    ],
)
def test_a_raw_secret_in_the_arguments_alerts(arguments):
    assert reasons(leaking(arguments)) == ["raw_secret"]


@pytest.mark.parametrize(
    "arguments", [{"password": MARK}, {"user": {"newPassword": "[secret]"}}, json.dumps({"password": MARK})]
)
def test_a_password_argument_alerts_only_if_the_policy_says_so(arguments):
    assert reasons(leaking(arguments)) == []
    assert reasons(leaking(arguments), policy=POLICY + "[secrets]\npassword_arguments = []") == ["raw_secret"]


def test_a_secret_in_a_result_or_for_a_listed_tool_raises_nothing():
    assert reasons(leaking({"path": ".env"}, result_summary=f"KEY={MARK}")) == []
    listed = POLICY + 'raw_secret_tools = ["vault_put"]'
    assert reasons(leaking({"value": MARK}, agent="writer-1", tool="vault_put"), policy=listed) == []
    assert reasons(leaking({"value": MARK}, tool="vault_put"), policy=listed) == ["raw_secret"]
