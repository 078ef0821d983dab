import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sealtrail.monitoring.metrics import Metric

ROOT = Path(__file__).parents[2]
RULES = ROOT / "infra" / "prometheus" / "alerts.yml"
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed; .ci/run shows how")
@pytest.mark.parametrize("words", [("check", "rules", RULES), ("test", "rules", RULE_TESTS)])
def test_promtool_passes(words):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_test_and_a_runbook_entry_and_each_metric_is_documented():
    manual = (ROOT / "docs" / "operating.md").read_text()
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", RULE_TESTS.read_text()))
    assert alerts == set(re.findall(r"^\| `(Sealtrail\w+)`", manual, re.MULTILINE))
    assert set(re.findall(r"`(sealtrail_\w+)`", manual)) == {metric.served_name for metric in Metric}
