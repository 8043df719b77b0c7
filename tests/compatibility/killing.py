"""Upgrades a store with a registry that is killed again and again, right after a write."""

from contextlib import suppress
from dataclasses import replace

from evalbus_registry.migrations.upgrading import Upgrade
from evalbus_shared.platform.store.format import read_format

_WRITES = ("insert", "replace", "delete", "delete_prefix", "put", "upload")


class KilledError(Exception):
    pass


class Life:
    """How many more writes a registry makes, to its documents and its blobs together."""

    writes_left = 0


class Mortal:
    def __init__(self, store, life):
        self._store, self._life = store, life

    def __getattr__(self, name):
        if name not in _WRITES:
            return getattr(self._store, name)

        async def write(*arguments):
            if self._life.writes_left <= 0:  # It was killed in another of its tasks.
                raise KilledError
            result = await getattr(self._store, name)(*arguments)
            self._life.writes_left -= 1
            if self._life.writes_left == 0:
                raise KilledError
            return result

        return write


def mortal(backends, life):
    documents, blobs = Mortal(backends.documents, life), Mortal(backends.blobs, life)
    return replace(backends, documents=documents, blobs=blobs)


async def upgrade_with_kills(backends, migrations, stride=1):
    """Each life is `stride` writes longer than the last, until one gets further. Counts the kills.

    It stays the same registry, which need not wait for its own lease to lapse.
    """
    life, length, reached, kills = Life(), 0, None, 0
    upgrade = Upgrade(mortal(backends, life), migrations)
    while True:
        stored = await read_format(backends.documents)
        place = stored and (stored.migration, stored.after)
        length = length + stride if place == reached else 1 + kills % stride
        life.writes_left, reached = length, place
        with suppress(KilledError):
            await upgrade.finish()
            return kills
        kills += 1
