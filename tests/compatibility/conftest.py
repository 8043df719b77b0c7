import pytest

from tests.compatibility.releases import RELEASE_1, Release


@pytest.fixture(scope="session")
def release_1(tmp_path_factory):
    return Release.unpack(RELEASE_1, tmp_path_factory.mktemp("release-1"))
