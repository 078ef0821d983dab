"""Agents and an operator on one deployment."""

from contextlib import ExitStack

from sealtrail.recorder import Recorder
from sealtrail.service import orders
from sealtrail.service.deployment import Actor, Deployment
from tests.support.recording import events_in
from tests.support.waiting import wait_until

RAN = "ran"
ENDS_WORK = "End your work now"


def call(recorder, name="search", **arguments):
    return recorder.tool(lambda **_: RAN, name=name)(**arguments)


def wait_for_stop(recorder, name="search", **arguments):
    wait_until(lambda: ENDS_WORK in call(recorder, name, **arguments), 20, what="the stop")


class Fleet(ExitStack):
    def __init__(self, deployment, mark="t"):
        super().__init__()
        self.deployment, self.mark = deployment, mark
        self.service = Deployment(deployment.settings)

    def name(self, name):
        return f"{name}-{self.mark}"

    def recorder(self, agent="coder", **options):
        options = {"config": self.deployment.settings, **options}
        return self.enter_context(Recorder(self.name(agent), **options))

    def stop(self, **names):
        return orders.stop(self.service, Actor("dana"), "a test", **names)

    def resume(self, order_id):
        return orders.resume(self.service, Actor("dana"), order_id)

    def calls_of(self, recorder):
        recorder.flush()
        calls = events_in(self.deployment, "tool_call")
        return [event for event in calls if event["agent_id"] == recorder.agent_id]
