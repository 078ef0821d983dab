import pytest

from tests.support.s3_proxy import S3Proxy


@pytest.fixture
def proxy(stack):
    with S3Proxy(stack.settings.archive.endpoint_url) as started:
        yield started
