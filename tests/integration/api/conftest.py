import gc
import sys
from functools import partial

import argon2
import pytest

from tests.support.api import Api


@pytest.fixture(autouse=True)
def _cheap_requests(monkeypatch):
    """httpcore would search the whole path for this optional module, several times a request."""
    monkeypatch.setitem(sys.modules, "sniffio", sys.modules.get("sniffio"))


@pytest.fixture(autouse=True)
def _cheap_password_hashes(monkeypatch):
    """Still argon2id, at its lowest cost. The browser tests sign in at the real one."""
    cheapest = partial(argon2.PasswordHasher, time_cost=1, memory_cost=8, parallelism=1)
    monkeypatch.setattr(argon2, "PasswordHasher", cheapest)


@pytest.fixture(autouse=True)
def _rare_garbage_collection():
    """Each full collection walks every module that the whole test suite has loaded."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    yield
    gc.set_threshold(*usual)


@pytest.fixture
async def api(embedded_platform):
    async with Api(embedded_platform) as client:
        yield client


@pytest.fixture
async def api_on_both(platform):
    async with Api(platform) as client:
        yield client
