"""Holds a workspace to its limit of unfinished runs, however many are submitted at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from weakref import WeakValueDictionary

from pydantic import Field

from evalbus_registry.runs.state import RunState, run_key
from evalbus_registry.runs.store import RunStore
from evalbus_shared.domain.base import Message, now
from evalbus_shared.domain.errors import EvalbusError, NotFoundError, TooManyError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.collection import Collection, Document

# Longer than it can take from getting a place to storing the run.
_STARTING = timedelta(seconds=60)


class _Place(Message):
    generation: int
    taken_at: datetime = Field(default_factory=now)

    def is_free(self, state: RunState | None) -> bool:
        if state and not state.run.status.is_final:
            return False
        has_been_used = state is not None and state.generation >= self.generation
        return has_been_used or now() - self.taken_at > _STARTING


class _Taken(Document):
    workspace: str
    places: dict[str, _Place] = Field({}, description="By run.")

    def key(self) -> str:
        return self.workspace


class RunQuota:
    """A run takes one by compare-and-set. Those of runs that have ended are freed once all are
    taken, so ending a run costs nothing, and a crash leaks none.
    """

    def __init__(self, backends: Backends, runs: RunStore) -> None:
        self._taken = Collection(backends.documents, "run_places", _Taken)
        self._most = backends.settings.max_unfinished_runs
        self._runs = runs
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def taking(self, workspace: str, run: str, generation: int) -> AsyncIterator[None]:
        """The run is stored, or started again, inside."""
        async with self._locks.setdefault(workspace, asyncio.Lock()):
            if not await self._take(workspace, run, generation):
                await self._free_those_that_ended(workspace)
                if not await self._take(workspace, run, generation):
                    raise TooManyError(say("run.too_many", limit=self._most))
        try:
            yield
        except EvalbusError as error:
            if error.status < 500:  # Otherwise the run may have been stored all the same.
                await self.give_back(workspace, run)
            raise

    async def give_back(self, workspace: str, run: str) -> None:
        with suppress(NotFoundError):
            await self._taken.update(workspace, lambda taken: taken.places.pop(run, None))

    async def _take(self, workspace: str, run: str, generation: int) -> bool:
        def take(taken: _Taken) -> bool:
            if is_free := len(taken.places.keys() - {run}) < self._most:
                taken.places[run] = _Place(generation=generation)
            return is_free

        return await self._taken.update(workspace, take, partial(_Taken, workspace=workspace))

    async def _free_those_that_ended(self, workspace: str) -> None:
        before = await self._taken.get(workspace) or _Taken(workspace=workspace)
        keys = [run_key(workspace, run) for run in before.places]
        states = {state.run.id: state for state in await self._runs.collection.get_many(keys)}
        free = {run: p for run, p in before.places.items() if p.is_free(states.get(run))}

        def correct(taken: _Taken) -> None:
            taken.places = {run: p for run, p in taken.places.items() if p != free.get(run)}

        await self._taken.update(workspace, correct, partial(_Taken, workspace=workspace))
