"""The examples on the pages of recording and privacy."""

import re
import tomllib
from pathlib import Path
from unittest.mock import Mock

from sealtrail.policy.privacy import privacy_rules
from sealtrail.recorder import MemoryRecorder

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)


def test_the_recording_page_runs_from_top_to_bottom(monkeypatch):
    monkeypatch.setattr("sealtrail.recorder.Recorder", MemoryRecorder)
    *examples, own_test = snippets("recording", "python")
    exec("\n".join(examples), names := {"to": "ann@example.com", "mailer": Mock(send=lambda to: "sent")})
    exec(own_test, {})
    calls = [(call["tool_name"], call["execution_status"]) for call in names["recorder"].calls]
    assert calls == [("web_search", "success"), ("send_email", "success"), ("web_search", "success")]
    assert names["writer"].events[1]["parent_session_id"] == "plan-1"


def test_the_privacy_pages_policy_loads():
    (policy,) = snippets("privacy", "toml")
    assert privacy_rules(tomllib.loads(policy)["privacy"]).exempt_fields == ("account_id",)
