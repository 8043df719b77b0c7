"""Runs the migrations in one registry at a time, and goes on from where a killed one stopped."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import structlog

from evalbus_registry.catalogue.credentials import Credentials
from evalbus_registry.migrations.frame import GUARD_KEY, Migration, OldStore, Sweep, batches
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import ConflictError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Record, Selection
from evalbus_shared.platform.process.background import every, in_background
from evalbus_shared.platform.store.format import (
    FORMAT,
    StoreFormat,
    format_records,
    needs_upgrade,
    read_format,
)

# An embedded release 1 or 2 reads the runs with this tag before all else, and refuses this one.
_GUARD = Record(GUARD_KEY, f'{{"format":{FORMAT}}}', tags=("active",))
_POLL_SECONDS = 0.5

log = structlog.get_logger()


class _TakenOverError(Exception):
    """Another registry has the lease."""


class Upgrade:
    def __init__(self, backends: Backends, migrations: Sequence[Migration]) -> None:
        self._backends = backends
        self._documents = backends.documents
        self._migrations = migrations
        self._records = format_records(backends.documents)
        self._lease = backends.settings.lease_seconds
        self._name = uuid4().hex

    async def finish(self) -> None:
        """In a cluster it waits for a back end that is away. Embedded, that is a full disk."""
        while True:
            try:
                return await self._attempt()
            except UnavailableError as error:
                if self._backends.settings.embedded:
                    raise
                log.warning("the upgrade must wait", cause=str(error))
                await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self) -> None:
        while (stored := await read_format(self._documents) or await self._begin()).is_upgrading:
            await self._check_secret_key()
            with suppress(_TakenOverError):
                await self._run_under_lease()
                return
            log.debug("another registry is upgrading the store", registry=stored.holder)
            await asyncio.sleep(_POLL_SECONDS)

    async def _begin(self) -> StoreFormat:
        stored = StoreFormat(is_upgrading=await needs_upgrade(self._documents))
        await self._check_secret_key()
        await self._documents.insert("runs", [_GUARD])
        await self._documents.shut_out_earlier_releases()
        return await self._records.update(stored.key(), lambda first: first, lambda: stored)

    async def _check_secret_key(self) -> None:
        """Secrets that were stored in clear would be masked, and so lost for good."""
        if await Credentials(self._backends).are_under_another_key():
            raise ConflictError(say("system.upgrade_needs_key"))

    async def _run_under_lease(self) -> None:
        """A registry that cannot renew its lease stops before another may take it."""
        if self._backends.settings.embedded:  # The folder's lock keeps all others out.
            return await self._run(await self._note(takes_over=True))

        async def renew() -> None:
            ends_at = asyncio.get_running_loop().time() + self._lease * 2 / 3
            with suppress(_TakenOverError):
                await self._note()
                deadline.reschedule(ends_at)

        try:
            async with asyncio.timeout(self._lease * 2 / 3) as deadline:
                progress = await self._note()
                async with in_background(every(self._lease / 6, renew)):
                    await self._run(progress)
        except TimeoutError:
            raise UnavailableError(say("system.upgrading")) from None

    async def _run(self, progress: StoreFormat) -> None:
        unfinished = OldStore(self._backends, progress.commits)
        await unfinished.roll_back()
        await unfinished.forget_undo_logs()
        for migration in self._migrations[progress.migration :]:
            log.info("upgrading the store", done=progress.migration, of=len(self._migrations))
            if isinstance(migration, Sweep):
                await self._sweep(migration, progress)
            else:
                await migration(self._backends)
            progress = await self._note(migration=progress.migration + 1, after=None)
        await self._documents.compact()
        await self._note(is_upgrading=False)
        log.info("the store is upgraded", format=FORMAT)

    async def _sweep(self, sweep: Sweep, progress: StoreFormat) -> None:
        selection = Selection(after=progress.after or sweep.after)
        async for records in batches(self._documents, sweep.collection, selection, sweep.batch):
            store = OldStore(self._backends, progress.commits)
            upgrades = (sweep.upgrade(store, record) for record in records)
            # All must have ended before a failure is followed by a rollback.
            for error in filter(None, await asyncio.gather(*upgrades, return_exceptions=True)):
                raise error
            if store.has_changed:
                progress = await self._note(after=records[-1].key, commits=progress.commits + 1)
                await store.forget_undo_logs()

    async def _note(self, takes_over: bool = False, **progress: object) -> StoreFormat:
        """Each note takes or renews the lease."""

        def note(stored: StoreFormat) -> StoreFormat:
            is_free = takes_over or stored.held_until is None or stored.held_until < now()
            if not stored.is_upgrading or not (is_free or stored.holder == self._name):
                raise _TakenOverError
            stored.holder, stored.held_until = self._name, now() + timedelta(seconds=self._lease)
            for name, value in progress.items():
                setattr(stored, name, value)
            return stored

        return await self._records.update(StoreFormat().key(), note)
