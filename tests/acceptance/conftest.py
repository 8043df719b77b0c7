import pytest

from tests.support.console import opened_chromium


@pytest.fixture
async def page(embedded_platform):
    """The console in Chromium, with the administrator signed in."""
    async with opened_chromium() as chromium:
        yield await chromium.as_administrator(embedded_platform)
