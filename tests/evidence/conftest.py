from types import SimpleNamespace

import pytest

from tests.evidence.archives import Sealing, call


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """A folder archive of three hours, in which two agents' events lie between each other."""
    sealing, events = Sealing.in_folder(tmp_path_factory.mktemp("fleet")), []
    for _ in range(3):
        for number in range(23):
            agent = "alpha" if number % 5 in (0, 1) else "bystander"
            arguments = f'{{"for": "{agent}", "text": "\\u001b[2J é\\u2028", "n": 1}}'
            events.append(call(agent, arguments=arguments, cost_usd=0.25))
            sealing.add(events[-1], partition=number % 3 // 2)
        sealing.next_hour()
    return SimpleNamespace(run=sealing.run, key=("--key", sealing.key_file), events=events, sealing=sealing)
