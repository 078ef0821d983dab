import json

import pytest

from sealtrail.base.partition import Partition
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.forward import slack
from sealtrail.forward.destination import destination_of
from sealtrail.forward.outgoing import Place, alert_item
from sealtrail.ocsf.alert import Alert, Analytic, FindingInfo, Resource
from sealtrail.settings.sections import ForwardSettings

HOSTILE = "<!channel> <@U1> <https://evil.example|click> *bold* https://evil.example & \u202e"


def texts(node):
    if isinstance(node, dict) and isinstance(node.get("text"), str):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from texts(child)


@pytest.mark.parametrize("text", [HOSTILE, "<" * 5000, "\U0001f600" * 5000])
def test_an_alerts_text_cannot_mention_link_or_format_and_fits_slacks_limits(text):
    info = FindingInfo(uid=text, title=text, analytic=Analytic(text))
    alert = Alert(info, 1, 0, 4, text, resources=[Resource("agent", text)] * 20)
    message = slack.message_of(alert_item(alert.encode(), Place(Partition("t", 0), 0, 0)))
    assert message["text"] == "sealtrail: New alert (high severity)"
    assert not any(mark in json.dumps(message, ensure_ascii=False) for mark in ("<", ">", "://", "\u202e"))
    header, section, *others = parts = list(texts(message["blocks"]))
    assert {part["type"] for part in parts} == {"plain_text"}
    for part, limit in ((header, 150), (section, 3000), *((other, 2000) for other in others)):
        assert 0 < len(part["text"].encode("utf-16-le")) <= 2 * limit
        assert part["text"].count("&") == part["text"].count(";")


def test_it_sends_a_message_a_second_and_obeys_a_rate_limit(post, receiver):
    receiver.script(200, (429, b"rate_limited", {"Retry-After": "30"}))
    post("a", "b", to="slack", url=None, secret=f"{receiver.url}/services/T/B/hidden")
    assert [request.lines()[0]["blocks"][1]["text"]["text"] for request in receiver.accepted] == ["a", "b"]
    assert receiver.accepted[0].path == "/services/T/B/hidden"
    assert 0 < post.pauses[0] <= 1
    assert 30 in post.pauses


@pytest.mark.parametrize(("status", "error"), [(404, UnavailableError), (410, ConfigError)])
def test_a_webhook_that_is_gone_loses_nothing_and_its_url_is_not_shown(post, receiver, caplog, status, error):
    receiver.script(then=status)
    with pytest.raises(error) as raised:
        post("a", to="slack", url=f"{receiver.url}/services/hidden", patience=5)
    assert (post.settled, "hidden" in f"{raised.value}{caplog.text}") == ([], False)


def test_events_are_refused_and_other_filters_make_another_destination():
    settings = {"to": "slack", "url": "https://hooks.example/x"}
    with pytest.raises(ConfigError, match="no events"):
        destination_of(ForwardSettings(**settings, events=True))
    filters = ({}, {"rules": ("allowlist",)}, {"min_severity": "High"})
    assert len({destination_of(ForwardSettings(**settings, **one)).name for one in filters}) == 3
