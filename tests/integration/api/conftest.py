from functools import partial

import argon2
import pytest


@pytest.fixture(autouse=True)
def _cheap_password_hashes(monkeypatch):
    """Still argon2id, at its lowest cost. The browser tests sign in at the real one."""
    cheapest = partial(argon2.PasswordHasher, time_cost=1, memory_cost=8, parallelism=1)
    monkeypatch.setattr(argon2, "PasswordHasher", cheapest)
