import itertools

from sealtrail.events.codec import encode

POLICY = """\
[roles.researcher]
agents = ["researcher-*"]
tools = ["web_search", "read_*"]
credentials = ["search_api_key"]

[roles.writer]
agents = ["writer-*"]
tools = ["web_search"]
"""
_ids = itertools.count()


def call(agent="researcher-1", tool="web_search", status="success", **fields):
    event = {"kind": "tool_call", "event_id": f"e{next(_ids)}", "timestamp": 0, "captured": "imported"}
    return encode({**event, "agent_id": agent, "tool_name": tool, "execution_status": status, **fields})


def calls(total, *, rejected, **fields):
    return [call(status="rejected" if n >= total - rejected else "success", **fields) for n in range(total)]


class Announcements:
    """Keeps what a detector would write to the control topic."""

    def __init__(self):
        self.activations = []

    def announce_policy(self, policy):
        pass

    def announce_activations(self, announced):
        self.activations += announced.activations


def named(finding, kind):
    return [resource["name"] for resource in finding["resources"] if resource["type"] == kind]


def uid(finding):
    return finding["finding_info"]["uid"]


def created(findings):
    return [finding for finding in findings if finding["activity_name"] == "Create"]
