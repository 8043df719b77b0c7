import pytest

from tests.support.preparing import Workbench


@pytest.fixture
def bench(embedded_backends):
    return Workbench(embedded_backends.blobs)
