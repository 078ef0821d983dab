from contextlib import closing

import pytest

from tests.approvals.desk import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def any_desk(tmp_path, database_location):
    """On each kind of database."""
    desk = Desk(tmp_path, database_location)
    with closing(desk.requests):
        yield desk
