"""A policy file that is being saved allows nothing new."""

import threading

import pytest

from sealtrail.errors import ConfigError
from sealtrail.policy import sources
from sealtrail.policy.sources import PolicyFile
from tests.approvals.desk import POLICY, Desk

HALF = POLICY.partition("[approvals")[0]


@pytest.fixture
def settle_in(monkeypatch):
    return lambda seconds: monkeypatch.setattr(sources, "SETTLE_SECONDS", seconds)


def test_a_file_cut_before_its_approvals_lets_no_marked_call_run(tmp_path, settle_in):
    settle_in(3600)
    desk = Desk(tmp_path)
    desk.policy_file.write_text(HALF)
    assert ["awaits a reviewer" in desk.send() for _ in range(3)] == [True] * 3
    assert not desk.sent
    settle_in(0)
    desk.send()
    assert len(desk.sent) == 1


def test_a_right_is_lost_at_once_and_gained_once_the_file_has_settled(guarded, tmp_path, settle_in):
    settle_in(3600)
    recorder = guarded()
    old, new = (recorder.tool(lambda: "ran", name=name) for name in ("fetch", "send"))
    (policy := tmp_path / "policy.toml").write_text(policy.read_text().replace('"Glob", "fetch"', '"send"'))
    assert "may not use" in old() and "may not use" in new()
    settle_in(0)
    assert new() == "ran"


def test_a_process_that_starts_during_the_saving_waits_for_its_end(tmp_path):
    (path := tmp_path / "policy.toml").write_text(HALF)
    threading.Timer(0.1, path.write_text, [POLICY]).start()
    assert PolicyFile(path).load(patient=True).text == POLICY


def test_a_poll_gives_a_version_once_it_has_settled_and_refuses_a_wrong_one_once(tmp_path, settle_in):
    (path := tmp_path / "policy.toml").write_text(POLICY)
    (source := PolicyFile(path)).load()
    settle_in(3600)
    path.write_text(HALF)
    assert [source.poll(), source.poll()] == [None, None]
    settle_in(0)
    assert [source.poll().text, source.poll()] == [HALF, None]
    for spoil in (lambda: path.write_text("[oops"), path.unlink):
        spoil()
        with pytest.raises(ConfigError):
            source.poll()
        assert source.poll() is None and source.in_force.text == HALF
