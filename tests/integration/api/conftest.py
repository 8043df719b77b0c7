import pytest

from tests.support.api import Api


@pytest.fixture
async def api(embedded_platform):
    async with Api(embedded_platform) as client:
        yield client


@pytest.fixture
async def api_on_both(platform):
    async with Api(platform) as client:
        yield client
