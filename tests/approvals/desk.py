"""A policy with one reviewer, a mail tool behind it, and the reviewer's steps."""

import re
from contextlib import closing

from sealtrail.approvals.review import apply, unsigned_decision
from sealtrail.approvals.store import ApprovalStore
from sealtrail.chain.keys import SigningKey
from sealtrail.policy.load import load_policy
from sealtrail.recorder import MemoryRecorder
from sealtrail.settings.sections import ApprovalsSettings, GuardSettings, PolicySettings, Settings

REVIEWER = SigningKey("support-lead", b"r" * 32)
STRANGER = SigningKey("stranger", b"s" * 32)
MAIL = {"to": "ann@example.com", "body": "Refunded.", "deadline": "2027-01-05", "attachments": ["note.txt"]}
POLICY = f"""
[roles.mailer]
agents = ["mailer-*"]
tools = ["send_email", "Bash"]
credentials = ["mail_key"]

[guard.roles.mailer]
workspace = "."
relative_to = "workspace"
commands = {{ git = ["*"] }}

[guard.credential_versions]
mail_key = "1"

[approvals.mail]
tools = ["send_email"]
commands = ["git push", "git reset --hard", "git clean -f"]
reviewers = ["{REVIEWER.public.format()}"]
"""


def request_in(refusal):
    return re.search(r"[Rr]equest ([0-9a-f-]{36})", refusal)[1]


class Desk:
    def __init__(self, folder, database="approvals.db"):
        self.folder, self.database, self.sent = folder, database, []
        self.policy_file = folder / "policy.toml"
        self.policy_file.write_text(POLICY)
        (folder / "note.txt").write_text("first")
        self.requests = ApprovalStore(self.settings())
        self.recorder = self.new_recorder()

    def settings(self, machine="state", **approvals):
        return Settings(
            policy=PolicySettings(file=self.policy_file),
            guard=GuardSettings(enabled=True, state_dir=self.folder / machine),
            approvals=ApprovalsSettings(database=self.database, **approvals),
        )

    def new_recorder(self, agent_id="mailer-01", **settings):
        return MemoryRecorder(agent_id, config=self.settings(**settings))

    def edit_policy(self, old, new):
        text = self.policy_file.read_text()
        assert old in text
        self.policy_file.write_text(text.replace(old, new))

    def tool(self, **mail):
        self.sent.append(mail)
        return {"receipt_id": f"msg-{len(self.sent)}"}

    def send(self, recorder=None, session_id="s1", **changes):
        send = (recorder or self.recorder).tool(self.tool, name="send_email", session_id=session_id)
        return send(**MAIL | changes)

    def decide(self, approval_id, verdict="approved", key=REVIEWER, reason=""):
        request = self.requests.get(approval_id)
        decision = unsigned_decision(request, verdict, load_policy(self.policy_file), key.public).signed_by(
            key
        )
        assert apply(self.requests, request, decision, reason)
        return decision

    def approved(self, **changes):
        self.decide(approval_id := request_in(self.send(**changes)))
        return approval_id

    def overwrite(self, approval_id, new_state=None, **columns):
        """As somebody who can write to the database."""
        with closing(ApprovalStore(self.settings())) as requests:
            state = requests.get(approval_id).state
            assert requests.move(approval_id, state, new_state or state, **columns)

    def steps(self):
        return [event["step"] for event in self.recorder.events if event["kind"] == "approval"]


FINANCE = SigningKey("finance", b"f" * 32)
# The table that asks for less comes first, and must not hide the other.
REFUNDS = f"""
[roles.support]
agents = ["support-*"]
tools = ["refund", "notify"]

[approvals.refunds]
tools = ["refund"]
when = [{{ argument = "amount", above = 100, below = 0 }}]
reviewers = ["{REVIEWER.public.format()}"]
reversible = true

[approvals.large]
tools = ["refund"]
when = [{{ argument = "amount", above = 1000 }}]
reviewers = ["{REVIEWER.public.format()}", "{FINANCE.public.format()}"]
quorum = 2
reversible = false

[approvals.mass_mail]
tools = ["notify"]
when = [
  {{ argument = ["to", "cc"], more_items_than = 2 }},
  {{ argument = "via.name", other_than = ["mail"] }},
]
reviewers = ["{REVIEWER.public.format()}"]
"""


class RefundDesk(Desk):
    """With rules on arguments, and one that takes two reviewers."""

    def __init__(self, folder, database="approvals.db", more=""):
        super().__init__(folder, database)
        self.policy_file.write_text(REFUNDS + more)
        self.recorder = self.new_recorder("support-01")

    def send(self, recorder=None, session_id="s1", tool="refund", **arguments):
        return (recorder or self.recorder).tool(self.tool, name=tool, session_id=session_id)(**arguments)

    def rule_of(self, **call):
        """The rule that holds the call, or None if it ran."""
        answer = self.send(**call)
        return self.requests.get(request_in(answer)).rule if isinstance(answer, str) else None

    def intent(self, *reviewers, **call):
        """The intent of a call that these reviewers approved."""
        approval_id = request_in(self.send(**call)) if reviewers else None
        for key in reviewers:
            self.decide(approval_id, key=key)
        assert "receipt_id" in self.send(**call)
        intents = [event for event in self.recorder.events if event.get("execution_status") == "started"]
        return intents[-1] | {"stream_id": ""}
