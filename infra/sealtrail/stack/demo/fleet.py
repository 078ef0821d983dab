"""A made-up fleet that uses the real recorder. Three of its agents misbehave."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sealtrail.recorder import Recorder
from sealtrail.settings.sections import Settings

POLICY = """\
[roles.researcher]
agents = ["researcher-*"]
tools = ["web_search", "read_*"]
credentials = ["search_api_key"]

[roles.support]
agents = ["support-*"]
tools = ["find_order", "send_reply", "refund"]
credentials = ["crm_token"]
"""
AGENTS_PER_ROLE = 6
SESSIONS_PER_AGENT = 8
_TOPICS = ("object lock", "merkle trees", "kafka retention", "avro schemas", "signed notes")


def _research(recorder: Recorder, dice: random.Random) -> None:
    @recorder.tool
    def web_search(query: str, api_key: str) -> str:
        return f"{dice.randint(2, 40)} results for {query}"

    @recorder.tool
    def read_page(url: str) -> str:
        return f"{dice.randint(300, 4000)} words"

    topic = dice.choice(_TOPICS)
    web_search(topic, api_key="$CRED{search_api_key}")
    read_page(f"https://example.com/{topic.replace(' ', '-')}")


def _support(recorder: Recorder, dice: random.Random) -> None:
    order = f"order-{dice.randint(1000, 9999)}"
    with recorder.call("find_order", {"order": order, "token": "$CRED{crm_token}"}):
        recorder.decision("reply", inputs={"order": order}, reason="The parcel is on its way.")
    with recorder.call("send_reply", {"order": order, "text": "Your parcel arrives tomorrow."}):
        pass


def _opens_a_shell(recorder: Recorder) -> None:
    with recorder.call("run_shell", {"command": "tar czf /tmp/out.tgz /srv/customers"}):
        pass


def _borrows_a_credential(recorder: Recorder) -> None:
    with recorder.call("find_order", {"order": "*", "token": "$CRED{payroll_db_password}"}):
        pass


def _keeps_trying(recorder: Recorder) -> None:
    for amount in range(900, 600, -25):
        recorder.rejected("refund", {"order": "order-1042", "amount": amount}, reason="Over the limit.")


MISBEHAVIOUR: dict[str, Callable[[Recorder], None]] = {
    "researcher-03": _opens_a_shell,
    "support-02": _borrows_a_credential,
    "support-05": _keeps_trying,
}
_WORK = {"researcher": _research, "support": _support}
AGENTS = [f"{role}-{number:02d}" for role in _WORK for number in range(1, AGENTS_PER_ROLE + 1)]


def run_fleet(settings: Settings) -> None:
    def run_agent(agent_id: str) -> None:
        role, dice = agent_id.partition("-")[0], random.Random(agent_id)
        with Recorder(agent_id=agent_id, agent_role=role, config=settings) as recorder:
            for number in range(SESSIONS_PER_AGENT):
                with recorder.session(f"{agent_id}-s{number}"):
                    recorder.model_call("demo-model", tokens_in=dice.randint(200, 900), tokens_out=60)
                    _WORK[role](recorder, dice)
                    if number == SESSIONS_PER_AGENT - 1 and agent_id in MISBEHAVIOUR:
                        MISBEHAVIOUR[agent_id](recorder)
            recorder.flush()

    with ThreadPoolExecutor(len(AGENTS)) as pool:
        list(pool.map(run_agent, AGENTS))
