import pytest

from tests.investigating.archives import FolderArchive


@pytest.fixture
def archive(tmp_path):
    return FolderArchive(tmp_path, partitions=2)
