import re
import time
from email.utils import formatdate

import pytest

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.forward.sender import LONGEST_WAIT_SECONDS, MAX_NOTICES
from tests.forward.receivers import SECRET


def kinds(notices):
    return [notice["unmapped"]["kind"] for notice in notices]


def test_it_backs_off_and_then_delivers_everything_in_order_under_the_same_id(receiver, post):
    receiver.script(None, 500, 400, 502, 401, 404, 503, 429, 408)
    post("a", "b")
    assert (receiver.messages(), post.settled, post.notices) == (["a", "b"], [0, 1], [])
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 2
    assert post.pauses[:7] == sorted(post.pauses[:7])
    assert post.pauses[0] < 1 < 40 < post.pauses[-1] <= LONGEST_WAIT_SECONDS


def test_retry_after_is_honoured_in_both_forms_within_a_limit(receiver, post):
    waits = ["120", formatdate(time.time() + 1000, usegmt=True), "9" * 30, "soon"]
    receiver.script(*((429, b"", {"Retry-After": wait}) for wait in waits))
    post("a", patience=None)
    assert post.pauses == [120, pytest.approx(1000, abs=100), 3600, pytest.approx(3.5, abs=0.5)]


def test_a_redirect_is_not_followed(receiver, post):
    receiver.script(then=(307, b"", {"Location": f"{receiver.url}/elsewhere"}))
    with pytest.raises(UnavailableError, match="redirects are not followed"):
        post("a", patience=5)
    assert ({request.path for request in receiver.requests}, post.settled) == ({"/"}, [])


def test_a_record_that_is_always_refused_is_named_to_both_sides_and_the_rest_go_on(receiver, post):
    receiver.answer = lambda request: 413 if b"poison" in request.body else 200
    post("a", "poison", "b")
    [notice] = post.notices
    assert (notice["unmapped"]["kind"], notice["unmapped"]["offset"]) == ("undelivered_record", 1)
    assert (receiver.messages(), post.settled) == (["a", notice["message"], "b"], [0, 1, 2])


def test_a_receiver_that_refuses_everything_loses_nothing_and_the_stall_is_an_alert(receiver, post):
    receiver.script(then=400)
    with pytest.raises(UnavailableError, match="HTTP 400"):
        post("a", "b")
    assert (post.settled, kinds(post.notices)) == ([], ["forwarding_stalled"])


def test_a_receiver_that_is_mended_at_the_last_moment_still_gets_the_record(receiver, post):
    receiver.script(400, 400)
    post("a")
    assert (receiver.messages()[-1], post.notices) == ("a", [])


def test_refusals_cannot_flood(receiver, post):
    receiver.answer = lambda request: 400 if b"poison" in request.body else 200
    with pytest.raises(UnavailableError, match="as for 20 others"):
        post(*(f"poison {n}" for n in range(50)), patience=100)
    assert len(post.notices) == len(post.settled) == MAX_NOTICES


def test_a_record_that_crashes_the_receiver_waits_until_it_is_skipped(receiver, post):
    receiver.answer = lambda request: 500 if b"poison" in request.body else 200
    with pytest.raises(UnavailableError, match="offset 2 ") as stuck:
        post("a", "b", "poison", "c", to="otlp", patience=30)
    assert post.settled == [0, 1]
    post("poison", "c", to="otlp", skip=re.findall(r"[0-9a-f]{32}", str(stuck.value)))
    assert (len(post.settled), kinds(post.notices)) == (4, ["undelivered_record"])


def test_gone_stops_it(receiver, post):
    receiver.script(410)
    with pytest.raises(ConfigError, match="410"):
        post("a")


def test_no_secret_is_printed_even_if_the_receiver_echoes_it(receiver, post, caplog):
    receiver.script(None, then=(401, SECRET.encode(), {}))
    with pytest.raises(UnavailableError) as failure:
        post("a", url=f"{receiver.url}/hidden?token=hidden")
    said = f"{caplog.text} {failure.value} {post.notices}"
    assert "check the secret" in said
    assert "hidden" not in said
    assert SECRET[6:] not in said
