import pytest

from evalbus_registry.traces import round, sealer


@pytest.fixture(autouse=True)
def _quick_sealing(monkeypatch):
    monkeypatch.setattr(round, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(sealer, "_PAUSE_SECONDS", 0.02)


@pytest.fixture
def setting_overrides():
    return {"lease_seconds": 1.5}
