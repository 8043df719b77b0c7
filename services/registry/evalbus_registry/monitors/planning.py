"""Makes the plan of a window's run, which is an ordinary one on offline answers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from evalbus_registry.catalogue.monitors import MonitorEntry
from evalbus_registry.catalogue.secrets import InlineParts, digest
from evalbus_registry.catalogue.versions import Version
from evalbus_registry.monitors.problems import refusal_of, says_no_rows
from evalbus_registry.planning.checks import check_figure
from evalbus_registry.planning.entries import EntryPlanner
from evalbus_registry.planning.figures import figure_named
from evalbus_registry.planning.parts import PartResolver, check_column
from evalbus_registry.planning.planner import Planner, StoredRun
from evalbus_shared.domain.base import now
from evalbus_shared.domain.datasets import DatasetFile, StoredPage
from evalbus_shared.domain.errors import InvalidInputError, NotFoundError
from evalbus_shared.domain.figures import known_figures, stated_figure
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.monitors import LABEL, can_be_watched, usual_figures
from evalbus_shared.domain.plan import Plan, PlannedTask
from evalbus_shared.domain.previews import PreviewRun
from evalbus_shared.domain.specs.base import carry
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.domain.specs.filters import TIME_COLUMN
from evalbus_shared.domain.specs.monitors import MonitorSpec
from evalbus_shared.domain.text.jsonpaths import find_column
from evalbus_shared.platform.runtime.rpc import ask

_OF_THE_ROWS = {"dataset", "where", "field", "transcript", "fields"}
_OF_THE_SCORING = {"adapter", "metrics", "judge", "judges"}
_ROWS_TRIED = 200
_PLACE_IN_A_RUN = re.compile(r"^(tasks|models)\[0\]\.?")


def run_spec(spec: MonitorSpec, since: datetime | None, until: datetime | None) -> EvalSpec:
    times = {"since": since and since.isoformat(), "until": until and until.isoformat()}
    task = spec.as_task().model_copy(update=times)
    return carry(spec, EvalSpec, labels={LABEL: spec.name}, models=[spec.as_model()], tasks=[task])


def rows_hash(spec: MonitorSpec) -> str:
    return digest(spec.model_dump_json(include=_OF_THE_ROWS, exclude_defaults=True))


def reads_rows_alike(spec: MonitorSpec, other: MonitorSpec) -> bool:
    keys = _OF_THE_ROWS | _OF_THE_SCORING
    return spec.model_dump(include=keys) == other.model_dump(include=keys)


class WindowParts(PartResolver):
    """A slow trace arrives long after its start, when the window of that start is closed."""

    takes_traces_by_end = True
    version: Version | None = None  # that the window was planned on

    async def dataset(self, reference: str, place: str) -> Version:
        self.version = await super().dataset(reference, place)
        return self.version


async def plan_window(parts: WindowParts, monitor: MonitorEntry, run: str) -> Plan:
    """Of its next window."""
    spec = run_spec(monitor.spec, monitor.next_since, monitor.next_until)
    return await _plan(parts, spec, monitor.inline, run)


class MonitorPlanner(EntryPlanner):
    """Checks a monitor that is being saved, whose dataset may have no rows yet."""

    async def masked(self, spec: MonitorSpec, before: MonitorEntry) -> InlineParts:
        """Leaves the secrets of its judges and URLs masked in the spec."""
        with _at_its_own_keys():
            return await self.mask_task(spec.as_task(), before.scope, "tasks[0]", before.inline)

    async def rehearse(self, spec: MonitorSpec, inline: InlineParts) -> Plan:
        run = run_spec(spec, None, None)
        if not (await self.dataset(spec.dataset, "dataset")).files:  # Its columns are not known.
            run.tasks[0].where = {}
            for name in spec.where:
                check_column(name, f"where.{name}")
        plan = await _plan(self, run, inline, "")
        _check_figures(spec, plan.tasks[0])
        return plan

    async def try_on_latest_rows(self, plan: Plan) -> None:
        """As a dry run does. Rows that fit `where` may be yet to come, so it needs none."""
        [task] = plan.tasks
        if not task.rows:
            return
        latest = task.model_copy(update={"files": _latest_pages(task.files)})
        trial = plan.model_copy(update={"tasks": [latest], "sample": None})
        try:
            await ask(self.backends.bus, PreviewRun(plan=trial))
        except InvalidInputError as error:
            if not says_no_rows(error.detail):
                raise refusal_of(error.detail, _own_key(error)) from None

    async def dataset(self, reference: str, place: str) -> Version:
        await self.registered(self.catalogue.datasets, reference, place)
        version = await self.catalogue.versions.get(self.workspace, reference)
        for file in version.files if version else []:
            if file.rows and not find_column(dict.fromkeys(file.columns), TIME_COLUMN):
                raise InvalidInputError(say("monitor.no_time", file=file.name), place)
        return version or Version(
            workspace=self.workspace, dataset=reference, number=0, files=[], created_at=now()
        )


async def _plan(parts: PartResolver, spec: EvalSpec, inline: InlineParts, run: str) -> Plan:
    with _at_its_own_keys():
        return await Planner(parts, _no_run, run).plan(spec, {spec.name: inline})


def _latest_pages(files: list[DatasetFile]) -> list[DatasetFile]:
    """With only their last pages, which have enough rows between them."""
    latest: list[DatasetFile] = []
    rows = 0
    for file in reversed(files):
        pages: list[StoredPage] = []
        for page in reversed(file.pages):
            if rows < _ROWS_TRIED:
                pages.insert(0, page)
                rows += page.rows
        if pages:
            latest.insert(0, file.model_copy(update={"listed_pages": pages, "page_rows": []}))
    return latest


async def _no_run(workspace: str, run: str) -> StoredRun:
    """A monitor has no key that names one."""
    raise NotFoundError(say("run.not_found", run=run))


@contextmanager
def _at_its_own_keys() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(error.detail, _own_key(error)) from None


def _own_key(error: InvalidInputError) -> str | None:
    return _PLACE_IN_A_RUN.sub("", error.field or "") or None


def _check_figures(spec: MonitorSpec, task: PlannedTask) -> None:
    """Leaves their full names in the spec."""
    for number, said in enumerate(spec.figures):
        figure = spec.figures[number] = figure_named(said, [task], place := f"figures[{number}]")
        if figure in spec.figures[:number]:
            raise InvalidInputError(say("shape.repeated", name=figure), place)
        check_figure([task], figure, place)
        if (info := stated_figure(task, figure)) and not can_be_watched(figure, info):
            raise InvalidInputError(say("monitor.cannot_watch", figure=figure), place)
    has_its_own = any(not metric.figures for metric in task.metrics)
    if not (spec.figures or has_its_own or usual_figures(known_figures(task))):
        raise InvalidInputError(say("monitor.nothing_to_watch"), "metrics")
