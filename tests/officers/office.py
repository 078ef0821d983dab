"""A deployment with people who have keys, and ways to write behind the commands' back."""

import json
import re
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import msgspec

from sealtrail.archive.s3 import S3Store
from sealtrail.chain.keys import SigningKey
from sealtrail.holds import HoldRegister
from sealtrail.holds.register import Attribution, Release
from sealtrail.kafka.admin import Admin
from sealtrail.officers.acts import signed_attributes
from sealtrail.recorder import Recorder
from sealtrail.writer.control import publish_control
from tests.evidence.archives import run
from tests.support import sealing
from tests.support.recording import events_in

DANA, ELI, MAX = (SigningKey(name, sha256(name.encode()).digest()) for name in ("dana", "eli", "max"))
ROLES = '[roles.coder]\nagents = ["coder-*"]\ntools = ["search"]\n'


def table(*keys, since="2020-01-01"):
    lines = [key if isinstance(key, str) else key.public.format() for key in keys]
    return f'\n[officers]\nsince = "{since}"\nkeys = {json.dumps(lines)}\n'


class Office:
    def __init__(self, deployment):
        self.deployment, self.store = deployment, S3Store(deployment.settings.archive)
        self._policy = deployment.policy_file.read_text()

    def name_officers(self, *keys, **options):
        self.deployment.policy_file.write_text(self._policy + table(*keys, **options))

    def key_file(self, key):
        (path := self.deployment.folder / f"{key.public.name}.key").touch(0o600)
        path.write_text(key.format())
        return path

    def run(self, *words, key=None, expect=0):
        signing = ("--sign-with", self.key_file(key)) if key else ()
        result = run("--config", self.deployment.config, *words, *signing)
        assert result.exit_code == expect, result.output
        return result

    def act(self, *words, **options):
        return self.run(*words, "--reason", "ticket 7", **options)

    def record_mail(self):
        with Recorder("mailer", config=self.deployment.config) as recorder:
            recorder.rejected("mail", {"to": "ann@example.com"}, reason="no")

    def seal(self):
        sealing.seal_once(self.deployment)

    def acts(self, action):
        events = events_in(self.deployment, topic=self.deployment.topics.control)
        return [event for event in events if event["action"] == action]

    def findings(self, *words):
        """The kinds of the problems that `verify` finds."""
        result = run("--config", self.deployment.config, "verify", "--json", *words)
        return sorted(one["kind"] for one in json.loads(result.stdout)["problems"])

    def deep_findings(self):
        return self.findings("--deep", "--policy", self.deployment.policy_file)

    def report(self, expect=0):
        """The page's text."""
        self.run("report", "--out", path := self.deployment.folder / "report.html", expect=expect)
        return " ".join(re.sub(r"<[^>]*>", " ", path.read_text().partition("</style>")[2]).split())

    def write_act(self, name, action, details, key=None):
        admin = Admin(self.deployment.settings.kafka)
        event = {"kind": "operator_action", "agent_id": name, "action": action, "reason": "so"}
        publish_control(
            self.deployment.settings,
            event | {"details": details},
            exact_details=True,
            attributes_of=lambda e: (
                signed_attributes(e, admin.topic_id(admin.topics.control), key) if key else ""
            ),
        )

    def write_release(self, by="The CEO", *, locked=True, age=timedelta(0), case=None):
        """It names every hold, and has no act. Returns its hash."""
        holds = HoldRegister(self.store).holds()
        act = Attribution(by, "so", datetime.now(UTC) - age)
        data = msgspec.json.encode(Release(1, case or holds[0].case, act, tuple(h.id for h in holds))) + b"\n"
        key = f"holds/{sha256(data).hexdigest()}.json"
        if locked:
            sealing.put_locked(self.deployment, key, data)
        else:
            self.deployment.s3.put_object(Bucket=self.deployment.bucket, Key=key, Body=data)
        return sha256(data).hexdigest()

    def held(self):
        return [json.loads(line)["case"] for line in self.run("hold", "list", "--json").stdout.splitlines()]
