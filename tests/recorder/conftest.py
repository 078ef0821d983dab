from contextlib import closing

import pytest

from tests.recorder.outage import Outage


@pytest.fixture
def outage(deployment):
    with closing(Outage(deployment.settings)) as made:
        yield made
