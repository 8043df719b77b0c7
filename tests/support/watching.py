"""Counts what services ask of a real back end, and makes it late or takes it away."""

import asyncio
import inspect
from typing import NamedTuple

from evalbus_shared.domain.errors import UnavailableError


class Operation(NamedTuple):
    """`target` is the collection, the blob's key, the subject or the queue."""

    name: str
    target: str | None
    arguments: tuple


class Watch:
    """It changes the port in place, so services that already run are watched too."""

    def __init__(self, port):
        self.operations = []
        self.delay = 0
        self.away = set()
        for name, method in inspect.getmembers(port, inspect.iscoroutinefunction):
            if not name.startswith("_"):
                setattr(port, name, self._watched(name, method))

    def _watched(self, name, method):
        async def watched(*arguments, **options):
            target = arguments[0] if arguments else None
            self.operations.append(Operation(name, target, arguments[1:]))
            if target in self.away:
                raise UnavailableError("the store is away")
            if self.delay:
                await asyncio.sleep(self.delay)
            return await method(*arguments, **options)

        return watched


class Heartbeats(Watch):
    """The runner's, which tests use for a clock."""

    def __len__(self):
        renewals = (each for each in self.operations if ".RenewSteps" in str(each.target))
        return sum(b'"runner-' in each.arguments[0] for each in renewals)

    async def pass_by(self, count):
        wanted = len(self) + count
        async with asyncio.timeout(90):
            while len(self) < wanted:
                await asyncio.sleep(0.02)
