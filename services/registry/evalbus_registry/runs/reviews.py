"""The registry's side of human review: who reviews a run, and which reviews are open."""

from evalbus_registry.planning.planner import check_reviewer
from evalbus_registry.runs.state import SENT_BACK, UNFINISHED, RunContext, run_key, status_tag
from evalbus_registry.runs.store import RunStore
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.catalogue import Dependant
from evalbus_shared.domain.errors import ConflictError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import GetReview, ListOpenReviews, ReopenReview
from evalbus_shared.domain.runs import Run, RunStatus, SwapReviewer
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store.paging import fit_page

_MOST_OWED = 20


class RunReviews:
    def __init__(self, backends: Backends, runs: RunStore) -> None:
        self._backends = backends
        self._runs = runs

    async def list_open(self, request: ListOpenReviews) -> Page[Run]:
        after = run_key(request.workspace, request.cursor) if request.cursor else None
        found: dict[str, Run] = {}
        for tag in (status_tag(RunStatus.AWAITING_REVIEW), SENT_BACK):
            selection = Selection(f"{request.workspace}/", tag, after, descending=True)
            page = await self._runs.collection.page(selection, request.limit + 1)
            found |= {state.run.id: state.view() for state in page.items}
        runs = [found[id] for id in sorted(found, reverse=True)]
        return fit_page(runs[: request.limit], len(runs) > request.limit, lambda run: run.id)

    async def owed_by(self, workspace: str, members: list[str]) -> list[Dependant]:
        """The reviews that any of the members has yet to submit."""
        owed: dict[str, Dependant] = {}
        for tag in (UNFINISHED, SENT_BACK):
            async for state in self._runs.tagged(workspace, tag):
                if len(owed) < _MOST_OWED and await self._is_owed(state.run, members):
                    run = state.run
                    owed[run.id] = Dependant(kind="review", name=run.id, title=run.name)
        return list(owed.values())

    async def swap_reviewer(self, request: SwapReviewer) -> None:
        def swapped(names: list[str]) -> list[str]:
            return list(dict.fromkeys(request.new if n == request.old else n for n in names))

        def swap(context: RunContext) -> None:
            state = context.state
            if request.old in state.run.reviewers:
                state.run.reviewers = swapped(state.run.reviewers)
                state.sent_back_to = swapped(state.sent_back_to)
                state.note(say("review.replaced", new=request.new, old=request.old))

        await check_reviewer(self._backends.documents, request.workspace, request.new, "new")
        await self._runs.change(request.workspace, request.run, swap)

    async def reopen(self, request: ReopenReview) -> None:
        def reopen(context: RunContext) -> None:
            if context.state.sent_back_to != request.reviewers:
                context.state.sent_back_to = request.reviewers
                context.state.note(say("review.sent_back", names=request.reviewers))

        await self._runs.change(request.workspace, request.run, reopen)

    async def _is_owed(self, run: Run, members: list[str]) -> bool:
        if set(run.reviewers).isdisjoint(members):
            return False
        try:
            question = GetReview(workspace=run.workspace, run=run.id)
            review = await ask(self._backends.bus, question)
        except (ConflictError, UnavailableError):  # It has not started, or nobody can tell.
            return True
        return any(each.name in members and not each.submitted for each in review.reviewers)
