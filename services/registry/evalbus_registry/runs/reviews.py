"""The registry's side of human review: who reviews a run, and what is hidden from them."""

from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.shelf import use_tag
from evalbus_registry.runs.planner import check_reviewer
from evalbus_registry.runs.state import (
    SENT_BACK,
    UNFINISHED,
    RunContext,
    RunState,
    blind_tag,
    run_key,
    status_tag,
)
from evalbus_registry.runs.store import RunStore
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.datasets import DatasetFile
from evalbus_shared.contracts.dependants import Dependant
from evalbus_shared.contracts.review import (
    GetReview,
    ListOpenReviews,
    ListOwedReviews,
    ReopenReview,
)
from evalbus_shared.contracts.runs import Blindfold, GetBlindfold, Run, RunStatus, SwapReviewer
from evalbus_shared.errors import ConflictError, UnavailableError
from evalbus_shared.messages import say
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.documents import Selection
from evalbus_shared.runtime.rpc import Handler, ask
from evalbus_shared.store.paging import fit_page

_MOST_OWED = 20


class RunReviews:
    def __init__(self, backends: Backends, catalogue: Catalogue, runs: RunStore) -> None:
        self._backends = backends
        self._catalogue = catalogue
        self._runs = runs

    def handlers(self) -> list[Handler]:
        return [self.list_open, self.list_owed, self.swap_reviewer, self.reopen, self.blindfold]

    async def list_open(self, request: ListOpenReviews) -> Page[Run]:
        after = run_key(request.workspace, request.cursor) if request.cursor else None
        found: dict[str, Run] = {}
        for tag in (status_tag(RunStatus.AWAITING_REVIEW), SENT_BACK):
            selection = Selection(f"{request.workspace}/", tag, after, descending=True)
            page = await self._runs.collection.page(selection, request.limit + 1)
            found |= {state.run.id: state.view() for state in page.items}
        runs = [found[id] for id in sorted(found, reverse=True)]
        return fit_page(runs[: request.limit], len(runs) > request.limit, lambda run: run.id)

    async def list_owed(self, request: ListOwedReviews) -> list[Dependant]:
        owed: dict[str, Dependant] = {}
        for tag in (UNFINISHED, SENT_BACK):
            async for state in self._runs.tagged(request.workspace, tag):
                if len(owed) < _MOST_OWED and await self._owes(request.name, state.run):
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

    async def blindfold(self, request: GetBlindfold) -> Blindfold:
        """Any run on the reviewed data may show the same answers beside their models' names."""
        workspace = request.workspace
        runs, with_answers, reviewed = set[str](), set[str](), set[str]()
        for state in await self._runs.few_tagged(workspace, blind_tag(request.member)):
            own = state.blindfold or Blindfold()
            runs.update(own.runs)
            with_answers.update(own.datasets)
            for dataset, copies in (await self._blindly_reviewed(state)).items():
                reviewed.update([dataset, *copies])
                if dataset in own.datasets:
                    with_answers.update(copies)
        tags = [use_tag("dataset", name) for name in with_answers | reviewed]
        tags += [use_tag("run", run) for run in runs]
        while tags:
            async for state in self._runs.tagged(workspace, tags.pop()):
                if state.run.id not in runs:
                    runs.add(state.run.id)
                    tags.append(use_tag("run", state.run.id))
        return Blindfold(runs=sorted(runs), datasets=sorted(with_answers))

    async def _owes(self, member: str, run: Run) -> bool:
        if member not in run.reviewers:
            return False
        try:
            question = GetReview(workspace=run.workspace, run=run.id, actor=member)
            review = await ask(self._backends.bus, question)
        except (ConflictError, UnavailableError):  # It has not started, or nobody can tell.
            return True
        return any(each.name == member and not each.submitted for each in review.reviewers)

    async def _blindly_reviewed(self, state: RunState) -> dict[str, set[str]]:
        """The datasets of its blind tasks, each with those that hold one of the same files."""
        files: dict[str, list[DatasetFile]] = {}
        for task in (await self._runs.context(state)).plan.tasks:
            if task.review and task.review.blind:
                files.setdefault(task.dataset.partition("@")[0], []).extend(task.files)
        versions, workspace = self._catalogue.versions, state.run.workspace
        return {name: await versions.datasets_with(workspace, files[name]) for name in files}
