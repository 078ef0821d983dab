"""Runs operators' commands within the test's process, and reads what a monitor serves."""

import http.client
import json
import re
from contextlib import closing

from click.testing import CliRunner
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from sealtrail.cli.main import main
from sealtrail.cli.output import log
from sealtrail.kafka.lag import LagReader
from tests.support import wait_until


def invoke(deployment, *args, env=None, input=None):
    handlers = log.handlers
    try:
        env = {"SEALTRAIL_CONFIG": str(deployment.config), **(env or {})}
        return CliRunner().invoke(main, list(args), env=env, input=input, catch_exceptions=False)
    finally:
        log.handlers = handlers


def doctor(deployment, env=None):
    """The exit code, and the results that are not ok, as {(check, status): text}."""
    result = invoke(deployment, "doctor", "--json", env=env)
    report, problems = json.loads(result.stdout), {}
    assert report["ok"] == (result.exit_code == 0)
    for found in report["checks"]:
        assert (found["fix"] is None) == (found["status"] == "ok")
        if found["fix"]:
            key = found["check"], found["status"]
            problems[key] = problems.get(key, "") + f"{found['message']} {found['fix']}\n"
    return result.exit_code, problems


def failures(problems):
    return {check for check, status in problems if status == "failed"}


def alter(deployment, topic, settings):
    entries = [ConfigEntry(*entry, incremental_operation=AlterConfigOpType.SET) for entry in settings.items()]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    deployment.admin.incremental_alter_configs([resource])[resource].result()
    survey = LagReader(deployment.settings.kafka)
    wait_until(lambda: settings.items() <= survey.configs([topic])[topic].items())


class Probe:
    def __init__(self, port):
        self.port = port

    @classmethod
    def of(cls, process):
        return cls(int(wait_until(lambda: re.search(r"readyz at http://127.0.0.1:(\d+)", process.log()))[1]))

    def get(self, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def wait_until_ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        wanted = {label: str(value) for label, value in labels.items()}
        found = (s for s in self.samples() if s.name == f"sealtrail_{name}")
        return next((sample.value for sample in found if wanted.items() <= sample.labels.items()), None)
