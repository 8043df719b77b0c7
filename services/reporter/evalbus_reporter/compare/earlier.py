"""Finds the run before a run. Gates, a history and events all go by it."""

from bisect import bisect
from collections.abc import AsyncIterator, Callable, Container
from dataclasses import dataclass
from typing import NamedTuple

from evalbus_reporter.compare.memos import Memos, ModelScores, TaskScores, can_be_paired
from evalbus_reporter.compare.samples import SampleSet
from evalbus_shared.domain.runs import CompletedRun, ListCompletedRuns
from evalbus_shared.platform.runtime.rpc import ask

# The share of a run's samples that another must have, to stand for all of them.
COVERING = 0.9
FIRST_PAGE = 3  # The run before is mostly the newest.

_MOST_TRIED = 10  # runs of a like size, whose samples are read
_MOST_FILLING = 3
_LARGEST_PAGE = 1000


class Candidate(NamedTuple):
    """A model on a task of an earlier run."""

    run: CompletedRun
    task: TaskScores
    model: str

    @property
    def scores(self) -> ModelScores:
        return self.task.models[self.model]


@dataclass(frozen=True)
class Subject:
    """The samples of a run's task. It was asked fewer than all of them if `stop` ended it."""

    run: str
    samples: SampleSet
    asked: int


async def runs_before(
    memos: Memos, subject: Subject, candidates: AsyncIterator[Candidate], paired: bool = True
) -> list[Candidate]:
    """The run before, and then older ones to stand in for its errors. Candidates are newest first.

    It is the latest that covers the subject's samples. If none does, it is the one that has most of
    them. If none has enough to pair, it is the latest that is no mere trial, or else the largest.
    """
    seen: list[Candidate] = []
    shares: dict[int, float] = {}  # by place in `seen`, for those of a like size
    async for each in candidates:
        seen.append(each)
        if is_of_like_size(each.task, subject):
            share = await _share_in(memos, subject, each.task) if paired else 1
            shares[len(seen) - 1] = share
            if share >= COVERING or len(shares) == _MOST_TRIED:
                break
    if not seen:
        return []
    merits = shares or {place: each.task.asked for place, each in enumerate(seen)}
    chosen, *older = seen[max(merits, key=lambda place: merits[place]) :]
    found = [chosen]
    for _ in range(_MOST_TRIED if paired else 0):
        if not found[-1].scores.lacks_scores or len(found) > _MOST_FILLING:
            break
        following = older.pop(0) if older else await anext(candidates, None)
        if following is None:
            break
        task = following.task
        if is_of_like_size(task, subject) and await _share_in(memos, subject, task):
            found.append(following)
    return found


def is_of_like_size(other: TaskScores, subject: Subject) -> bool:
    """A smaller one is a mere trial."""
    return 2 * other.asked >= subject.asked


async def _share_in(memos: Memos, subject: Subject, other: TaskScores) -> float:
    """The share of the subject's samples that the other was asked too."""
    mine, theirs = subject.samples, other.samples
    shared = await memos.shared(subject.run, mine, theirs)
    if not can_be_paired(shared, mine, theirs):
        return 0
    return min(shared / mine.count, shared * other.asked / theirs.count / subject.asked)


class CompletedRuns:
    """Those that fit a request, newest first. They are fetched as far as they are needed."""

    def __init__(
        self, memos: Memos, request: ListCompletedRuns, hidden: Container[str] = ()
    ) -> None:
        self._memos = memos
        self._request: ListCompletedRuns | None = request
        self._hidden = hidden
        self._runs: list[CompletedRun] = []

    async def each(self, before: str | None = None) -> AsyncIterator[CompletedRun]:
        """`before` is a run that it has given already, or one that is newer than all of them."""
        place = bisect(self._runs, False, key=lambda run: run.id < before) if before else 0
        while place < len(self._runs) or await self._fetch_more():
            yield self._runs[place]
            place += 1

    async def _fetch_more(self) -> bool:
        known = len(self._runs)
        while self._request and len(self._runs) == known:
            page = await ask(self._memos.backends.bus, self._request)
            following = {"cursor": page.next, "limit": min(3 * self._request.limit, _LARGEST_PAGE)}
            self._request = self._request.model_copy(update=following) if page.next else None
            self._runs += [run for run in page.items if run.id not in self._hidden]
        return len(self._runs) > known


async def candidates_among(
    memos: Memos,
    runs: AsyncIterator[CompletedRun],
    task: str,
    figure: str,
    model_in: Callable[[CompletedRun], str | None],
) -> AsyncIterator[Candidate]:
    """Those that have the figure. `model_in` names a run's model, or passes the run over."""
    async for run in runs:
        model = model_in(run)
        if model in run.models and task in run.tasks and (scores := await memos.scores(run, task)):
            assert model is not None
            if figure in scores.models[model].figures:
                yield Candidate(run, scores, model)
