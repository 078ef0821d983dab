import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from sealtrail.monitoring.metrics import Metric
from sealtrail.monitoring.server import MonitorServer
from tests.operating.tools import Probe

ROOT = Path(__file__).parents[2]
RULES = ROOT / "infra" / "prometheus" / "alerts.yml"
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")


@pytest.mark.parametrize("words", [("check", "rules", RULES), ("test", "rules", RULE_TESTS)])
def test_promtool_passes(promtool, words):
    result = subprocess.run([promtool, *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_accepts_every_metric_as_it_is_served(promtool):
    samples = [metric.at(1, **dict.fromkeys(metric.labels, "a")) for metric in Metric]
    with MonitorServer(SimpleNamespace(samples=lambda: samples), "127.0.0.1", 0) as server:
        _, page = Probe(server.server_address[1]).get("/metrics")
    assert all(metric.served_name in page for metric in Metric)
    result = subprocess.run([promtool, "check", "metrics"], input=page, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_test_and_a_runbook_entry_and_each_metric_is_documented():
    manual = (ROOT / "docs" / "operating.md").read_text()
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", RULE_TESTS.read_text()))
    assert alerts == set(re.findall(r"^\| `(Sealtrail\w+)`", manual, re.MULTILINE))
    assert set(re.findall(r"`(sealtrail_\w+)`", manual)) == {metric.served_name for metric in Metric}
