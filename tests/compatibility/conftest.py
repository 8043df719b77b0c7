import pytest

from devstack.releases import RELEASE_1
from tests.compatibility.releases import Release


@pytest.fixture(scope="session")
def release_1(tmp_path_factory):
    return Release.unpack(RELEASE_1, tmp_path_factory.mktemp("release-1"))
