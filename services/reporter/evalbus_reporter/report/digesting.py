"""Gets each chunk's digest. A large run's are made as its chunks finish, and wait in the store."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from shutil import rmtree
from typing import Any, NamedTuple

from pydantic_core import to_json

from evalbus_reporter.report.gathering.chunks import download_chunk, in_fixed_order
from evalbus_reporter.report.gathering.digest import Digest, digest_chunk
from evalbus_reporter.report.gathering.joining import Joiner
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.samples import Layout
from evalbus_shared.domain.steps import Output
from evalbus_shared.platform.ports.blobs import Blobs
from evalbus_shared.platform.process.background import retry_while_unavailable
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.process.scratch import scratch_folder
from evalbus_shared.platform.store.storage import run_prefix

_AT_ONCE = 3


class Digested(NamedTuple):
    digest: Digest
    lines: Path


@dataclass(frozen=True)
class Digests:
    """Those of one task, under one plan."""

    blobs: Blobs
    plan_key: str
    layout: Layout
    joiner: Joiner

    async def store(self, chunk: int, outputs: list[Output]) -> None:
        with scratch_folder() as folder:
            digest = await self._make(chunk, outputs, folder)
            key = self._key(chunk, outputs)
            await self.blobs.upload(f"{key}.jsonl", folder / "lines")
            await self.blobs.put(f"{key}.json", digest.encode())

    async def each(self, outputs: dict[int, list[Output]]) -> AsyncGenerator[Digested]:
        """In the order of the chunks. The joiner's figures learn from each."""
        figures = self.joiner.figures
        with scratch_folder() as scratch:
            jobs = (self._get(chunk, own, scratch / str(chunk)) for chunk, own in outputs.items())
            async with _side_by_side(jobs) as results:
                for chunk, own in outputs.items():
                    digest, folder = await anext(results), scratch / str(chunk)
                    figures.merge(digest.figures)
                    if digest.lead != figures.lead():  # By itself, the chunk showed another.
                        digest = Digest.model_validate_json(await self._make(chunk, own, folder))
                    yield Digested(digest, folder / "lines")
                    await asyncio.to_thread(rmtree, folder)

    async def _get(self, chunk: int, outputs: list[Output], folder: Path) -> Digest:
        await asyncio.to_thread(folder.mkdir)
        if self._is_large(chunk) and self.joiner.needs_only_the_chunk:
            key = self._key(chunk, outputs)
            with suppress(NotFoundError):
                stored = await retry_while_unavailable(partial(self.blobs.get, f"{key}.json"))
                await retry_while_unavailable(
                    partial(self.blobs.download, f"{key}.jsonl", folder / "lines")
                )
                return Digest.model_validate_json(stored)
        return Digest.model_validate_json(await self._make(chunk, outputs, folder))

    async def _make(self, chunk: int, outputs: list[Output], folder: Path) -> str:
        samples, repeats = self.layout.chunk_key(chunk), self.joiner.plan.repeats
        files = await download_chunk(self.blobs, samples, outputs, repeats, folder)
        joiner = copy(self.joiner)
        joiner.figures = deepcopy(joiner.figures)
        layout = self.layout.tasks[self.layout.task_of(chunk)]
        work = partial(digest_chunk, joiner, layout, files, folder / "lines")
        return await compute(work, heavy=self._is_large(chunk))

    def _is_large(self, chunk: int) -> bool:
        return self.joiner.plan.is_large(self.layout.tasks[self.layout.task_of(chunk)])

    def _key(self, chunk: int, outputs: list[Output]) -> str:
        """It names all that the digest is made from, so a stale one is never found."""
        sources = [self.plan_key, self.layout.chunk_key(chunk), *in_fixed_order(outputs)]
        digest = sha256(to_json(sources)).hexdigest()[:32]
        return digests_prefix(self.joiner.plan) + digest


def digests_prefix(plan: Plan) -> str:
    return f"{run_prefix(plan.workspace, plan.run)}digests/"


@asynccontextmanager
async def _side_by_side(
    jobs: Iterable[Coroutine[Any, Any, Digest]],
) -> AsyncIterator[AsyncIterator[Digest]]:
    """Their results in order, with a few of them under way."""
    under_way: deque[asyncio.Task[Digest]] = deque()

    async def results() -> AsyncIterator[Digest]:
        for job in jobs:
            under_way.append(asyncio.create_task(job))
            if len(under_way) == _AT_ONCE:
                yield await under_way.popleft()
        while under_way:
            yield await under_way.popleft()

    try:
        yield results()
    finally:
        for task in under_way:
            task.cancel()
        await asyncio.gather(*under_way, return_exceptions=True)
