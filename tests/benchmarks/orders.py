"""What following stop orders adds to a call, and how soon a stop reaches agents in other processes.

    python -m tests.benchmarks.orders [--events 50000] [--rounds 5]

The cost is CPU time: of `begin` with and without orders, where nothing is written, plus that of the header.
Each is the least of the rounds.
"""

import multiprocessing
import os
import secrets
import statistics
import time
from types import SimpleNamespace

from sealtrail.orders.format import SessionStop, Stop, format_order
from sealtrail.recorder import Call, Recorder
from sealtrail.service import orders
from sealtrail.service.deployment import Actor, Deployment
from tests.benchmarks.side_by_side import run
from tests.benchmarks.workload import deployments
from tests.support.waiting import wait_until

ARGUMENTS = {"query": "how long does an object lock last " * 4, "url": "https://example.com/a", "limit": 10}
NOWHERE = SimpleNamespace(observes=True, write=lambda _: True)
STANDING = 1000
PROCESSES = 3


def give_orders(deployment):
    """A fifth of each kind. None of them names the calls that are measured."""
    for number in range(STANDING // 5):
        named = [{what: f"{what}{number}-*"} for what in ("agent", "session", "tool", "credential")]
        for names in named:
            key, value = format_order(Stop(secrets.token_hex(8), "bench", **names))
            deployment.produce(value, topic=deployment.topics.orders, key=key)
        by_rule = SessionStop(f"rule-{secrets.token_hex(8)}", "r", "a", "agent-1", f"s{number}", 1 << 50)
        deployment.produce(format_order(by_rule)[1], topic=deployment.topics.session_stops)


def microseconds(work, count):
    started = time.thread_time()
    work()
    return (time.thread_time() - started) / count * 1e6


def measure_cost(recorder, name, calls, rounds):
    """Each call has a session of its own, so that nothing can be remembered by session."""
    fields = {"kind": "tool_call", "agent_id": recorder.agent_id, "arguments": ARGUMENTS}
    events = [{**fields, "tool_name": f"t{n % 20}", "session_id": f"session-{n}"} for n in range(calls)]
    follows = recorder._follows()

    def begin_all(stops):
        made = [Call(lambda: NOWHERE, event, stops=stops) for event in events]
        return microseconds(lambda: [call.begin() for call in made], calls)

    with_orders, without = zip(
        *((begin_all(recorder._stops), begin_all(None)) for _ in range(rounds)), strict=True
    )
    added = min(with_orders) - min(without)
    header = min(
        microseconds(lambda: [(follows(), time.monotonic()) for _ in events], calls) for _ in range(rounds)
    )
    print(f"{name}: {added + header:.2f} µs more a call, of which the header {header:.2f}")


def work(config, tools, answers):
    started = time.perf_counter()
    with Recorder("agent-1", config=config, mode="observe") as recorder:
        recorder.call("first").begin().finish()
        answers.put(time.perf_counter() - started)
        for name in tools:
            tool = recorder.tool(lambda: "ran", name=name)
            while tool() == "ran":
                time.sleep(0.005)
            answers.put(time.time())


def measure_delay(deployment, rounds):
    spawning, tools = multiprocessing.get_context("spawn"), [f"stopped-{n}" for n in range(4 * rounds)]
    answers = spawning.Queue()
    agents = [
        spawning.Process(target=work, args=(deployment.config, tools, answers)) for _ in range(PROCESSES)
    ]
    for agent in agents:
        agent.start()
    first_ms = statistics.median(answers.get(timeout=60) for _ in agents) * 1000
    print(f"from a new recorder to its first call, with {STANDING:,} orders to read: {first_ms:,.0f} ms")
    delays = []
    for tool in tools:
        started = time.time()
        orders.stop(Deployment(deployment.settings), Actor("bench"), "measuring", tool=tool)
        given = time.time()
        refused = max(answers.get(timeout=60) for _ in agents)
        delays.append(((refused - started) * 1000, (refused - given) * 1000))
    for agent in agents:
        agent.join()
    for start, times in zip(("start", "end"), zip(*delays, strict=True), strict=True):
        figures = f"median {statistics.median(times):,.0f} ms, at most {max(times):,.0f} ms"
        print(f"from the {start} of `stop` until {PROCESSES} processes refuse: {figures}")


def main(events=50_000, rounds=5):
    with deployments() as deploy:
        deployment = deploy(1)
        os.environ["XDG_STATE_HOME"] = str(deployment.folder / "state")
        with Recorder("agent-1", config=deployment.settings) as recorder:
            reader = recorder._stops.reader
            reader.wait()
            assert reader.state == "following"
            measure_cost(recorder, "no order", events, rounds)
            give_orders(deployment)
            wait_until(lambda: len(reader.book.entries) == STANDING)
            measure_cost(recorder, f"{STANDING:,} standing orders", events, rounds)
        measure_delay(deployment, rounds)


if __name__ == "__main__":
    run(main, __doc__, 50_000)
