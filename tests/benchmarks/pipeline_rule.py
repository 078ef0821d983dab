"""The `pipeline` rule's speed and memory with many agents, each with a stream of its own. It needs no Kafka.

python -m tests.benchmarks.pipeline_rule [AGENTS]
"""

import sys
import time

import psutil

from tests.detect.pipeline.driver import Driver, event

EVENTS_PER_COMMIT = 10_000


def main(agents):
    driver, process = Driver(restarts=False), psutil.Process()
    driver.feed(event())
    before = process.memory_info().rss
    for number in range(3):
        seconds = 0
        for first in range(0, agents, EVENTS_PER_COMMIT):
            names = range(first, min(first + EVENTS_PER_COMMIT, agents))
            values = [event(number, agent=f"writer-{name}") for name in names]
            started = time.process_time()
            driver.feed(*values)
            seconds += time.process_time() - started
        print(
            f"event {number} of {agents:,} streams: {agents / seconds:,.0f} events/s of CPU, "
            f"{(process.memory_info().rss - before) / 1e6:.0f} MB more memory, "
            f"{sum(map(len, driver.saved.values())) / 1e6:.1f} MB of state, {len(driver.findings)} findings"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
