"""Fixtures that give a test its own back ends, or every service on top of them.

They live on the test's event loop, so call the blocking SDK through `asyncio.to_thread`.
To change a setting, override `setting_overrides` in the test's module or parametrize it.
"""

import pytest

from evalbus.launcher import launched
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.process.settings import Settings
from tests.support.api import Api


@pytest.fixture
def setting_overrides():
    return {}


@pytest.fixture
def embedded_settings(tmp_path, setting_overrides):
    return Settings(
        **{"data": tmp_path / "store", "port": 0, "drain_seconds": 2} | setting_overrides
    )


@pytest.fixture
def real_settings(real_environment, setting_overrides):
    return settings_from(real_environment, **{"port": 0, "drain_seconds": 2} | setting_overrides)


@pytest.fixture(params=["embedded", "real"])
def backend_settings(request, setting_overrides):
    return request.getfixturevalue(f"{request.param}_settings")


@pytest.fixture
async def backends(backend_settings):
    async with connected(backend_settings) as backends:
        yield backends


@pytest.fixture
async def embedded_backends(embedded_settings):
    async with connected(embedded_settings) as backends:
        yield backends


@pytest.fixture
async def platform(backend_settings):
    async with launched(backend_settings) as platform:
        yield platform


@pytest.fixture
async def embedded_platform(embedded_settings):
    async with launched(embedded_settings) as platform:
        yield platform


@pytest.fixture
async def api(embedded_platform):
    async with Api(embedded_platform) as client:
        yield client


@pytest.fixture
async def api_on_both(platform):
    async with Api(platform) as client:
        yield client


def settings_from(environment, **overrides):
    values = {name.removeprefix("EVALBUS_").lower(): value for name, value in environment.items()}
    return Settings(**values | overrides)
