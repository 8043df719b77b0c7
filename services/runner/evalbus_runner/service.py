"""The runner: gets answers from models, or from offline files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalbus_runner.answering import answer_step, saved_replies
from evalbus_runner.connection import ConnectionChecker
from evalbus_shared.calling_steps import calling_worker
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.calling import ListReplies, ListTools, SavedReply, ToolListing
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.steps import Stage
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.runtime.rpc import answering

with lazy_imports():
    from evalbus_runner.tools.mcp_tools import listing_of


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    async with calling_worker(backends, Stage.ANSWER, answer_step) as calling:

        async def list_replies(request: ListReplies) -> Page[SavedReply]:
            return await saved_replies(calling, request)

        async def list_tools(request: ListTools) -> ToolListing:
            return await listing_of(calling, request)

        handlers = (
            ConnectionChecker(calling).check,
            list_replies,
            list_tools,
            calling.batches.tend,
        )
        async with answering(backends.bus, *handlers):
            yield
