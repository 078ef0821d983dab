"""Against OpenSSL as the authority."""

import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest
from asn1crypto import tsp

from sealtrail.errors import ConfigError, FormatError
from sealtrail.notaries.time_stamps import check_time_stamp, parse_roots, request_time_stamp
from sealtrail.notaries.web import Address, NotaryError
from sealtrail.stack.authority import openssl
from tests.anchors.site import Site
from tests.support.notaries import Authority
from tests.verify.builder import outcome

TEXT = "origin\n1\nroot\n"


def roots_of(authority):
    return parse_roots(authority.root_file.read_text())


def stamp(authority, seconds=10):
    return request_time_stamp(Address(authority.url, seconds), TEXT)


def recently():
    return datetime.now(UTC).replace(microsecond=0) - timedelta(hours=3)


def test_a_time_stamp_holds_only_for_its_text_and_its_root(authority, tmp_path):
    reply, other = stamp(authority), roots_of(Authority(tmp_path / "other"))  # of the same name
    name, at = check_time_stamp(reply, TEXT, other + roots_of(authority))
    assert (name, abs(at - datetime.now(UTC)) < timedelta(minutes=5)) == (
        "CN=Local time-stamp authority",
        True,
    )
    for text, roots in ((TEXT + "x", roots_of(authority)), (TEXT, other)):
        with pytest.raises(FormatError):
            check_time_stamp(reply, text, roots)


def test_the_right_root_is_found_among_many_of_its_name(authority, tmp_path):
    namesakes = [roots_of(Authority(tmp_path / str(n)))[0] for n in range(20)]
    stamped = check_time_stamp(stamp(authority), TEXT, namesakes + roots_of(authority))
    assert stamped.authority == "CN=Local time-stamp authority"


def test_certificates_may_come_in_any_order(authority):
    reply = stamp(authority)
    first, second = (
        one.dump() for one in tsp.TimeStampResp.load(reply)["time_stamp_token"]["content"]["certificates"]
    )
    swapped = reply.replace(first + second, second + first)
    assert swapped != reply
    assert len({check_time_stamp(one, TEXT, roots_of(authority)) for one in (reply, swapped)}) == 1


def test_no_changed_byte_gives_another_time_or_another_error(authority):
    reply, roots = stamp(authority), roots_of(authority)
    results = set()
    for at in range(0, len(reply), 3):
        try:
            results.add(check_time_stamp(reply[:at] + bytes([reply[at] ^ 1]) + reply[at + 1 :], TEXT, roots))
        except FormatError:
            results.add(None)
    assert results - {check_time_stamp(reply, TEXT, roots)} == {None}


def test_an_answer_that_is_no_fresh_time_stamp_is_refused(authority):
    earlier, refusal = stamp(authority), bytes.fromhex("30053003020102")
    answers = {
        "another request": (200, earlier),
        "grants the request": (200, refusal),
        "not an RFC 3161 reply": (200, b"<html>"),
        "HTTP 302": (302, b""),
        "too large": (200, bytes(70_000)),
    }
    for complaint, answer in answers.items():
        authority.instead = lambda *_, answer=answer: answer
        with pytest.raises(NotaryError, match=complaint):
            stamp(authority)


def test_an_authority_that_hangs_is_given_up(authority):
    released = threading.Event()
    authority.instead = lambda *answer: released.wait(30) and answer
    with pytest.raises(NotaryError, match="no answer in"):
        stamp(authority, 0.2)
    released.set()


def test_a_urls_login_is_never_shown():
    assert str(Address("https://ann:secret@tsa.test/path?key=secret", 1)) == "https://tsa.test/path"
    with pytest.raises(ConfigError) as raised:
        Address("ann:secret@tsa.test", 1)
    assert "secret" not in str(raised.value)


def test_roots_and_witnesses_must_both_be_met(authority, witness):
    site = Site(witness, authority=authority, start=recently())
    authority.instead = lambda *_: (503, b"")
    assert outcome(site.run(1).verify()) == ("incomplete", "unanchored")
    assert outcome(site.verify(roots=())) == ("intact",)
    authority.instead = None
    report = site.run(1).verify()
    assert (report.verdict, report.fixed.authorities) == ("intact", ("CN=Local time-stamp authority",))


def test_time_stamps_alone_pass_two_histories_and_say_so(authority):
    for word in ("one", "other"):
        report = Site(authority=authority, start=recently(), word=word).run(1).verify()
        assert report.verdict == "intact"
        assert any("Whether another history was dated too" in line for line in report.unchecked)


def test_openssl_alone_checks_a_stored_time_stamp(authority, tmp_path):
    site = Site(authority=authority, start=recently()).run(1)
    folder = site.download(tmp_path / "copy")
    (tmp_path / "checkpoint").write_bytes(site.log.head().note.text.encode())
    [key] = site.keys(".tsr")
    options = ["-data", tmp_path / "checkpoint", "-in", folder / key, "-CAfile", authority.root_file]
    assert subprocess.run([openssl(), "ts", "-verify", *options], capture_output=True).returncode == 0


def test_a_pem_file_is_read_as_mail_and_editors_leave_it(authority):
    text = authority.root_file.read_text()
    indented = "Subject: the root\r\n" + "".join(f"  {line} \r\n\r\n" for line in text.splitlines())
    assert parse_roots(indented) == parse_roots(text.replace("\n", " ")) == roots_of(authority)
    signer = (authority.folder / "signer.pem").read_text()
    for wrong, complaint in (
        (text + text[:200], "whole"),
        (text.replace("M", "N", 1), "damaged"),
        (signer, "no root"),
    ):
        with pytest.raises(FormatError, match=complaint):
            parse_roots(wrong)
