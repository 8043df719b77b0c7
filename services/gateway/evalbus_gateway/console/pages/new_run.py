"""The forms that start a run, and that score one again."""

from aiohttp import web

from evalbus_gateway.api import runs
from evalbus_gateway.console.choices import FOR_TASKS, choices
from evalbus_gateway.console.columns import Columns
from evalbus_gateway.console.eval_file import EvalFile
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.rescore_form import Scoring
from evalbus_gateway.console.run_form import (
    at_its_control,
    drop_what_other_kinds_left,
    form_for,
    form_of,
    spec_of,
)
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.signing_in import public_url
from evalbus_shared.domain.errors import ChangedError, InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.runs import RescoreEstimate

pages = Pages()


@pages.form("/new/runs")
async def new_run(visit: Visit) -> web.Response:
    async def submit(form: Form) -> web.Response | None:
        """The rows are checked first, so that a mistake is met while the form is still there."""
        try:
            spec = spec_of(form)
            estimate = await runs.dry_run(visit.call, spec)
        except InvalidInputError as error:
            raise at_its_control(error, form) from None
        if form.intent:
            form.result = EvalFile.of(spec) if form.intent == "file" else estimate
            return None
        return visit.go("runs", (await runs.create_run(visit.call, spec)).id)

    await runs.create_run.admit(visit.call)
    form = visit.form or visit.redrawn or await _initial(visit)
    if visit.redrawn:
        drop_what_other_kinds_left(form)
    menus = await choices(visit.call, *FOR_TASKS, "benchmarks", "recent_runs")
    chosen = (each for each in menus["benchmarks"] if each.name == form.get("benchmark"))
    pinned = [task.dataset for benchmark in chosen for task in benchmark.tasks]
    columns = await Columns.of(visit.call, form, menus["datasets"], pinned)
    context = {"goal": visit.request.query.get("goal", ""), "server": public_url(visit.request)}
    return await visit.edit(
        "runs/new.html", form, submit, section="runs", menus=menus, columns=columns, **context
    )


async def _initial(visit: Visit) -> Form:
    if earlier := visit.request.query.get("again"):
        return form_of(await runs.get_run_spec(visit.call, earlier, runs.SpecQuery(by_name=True)))
    if benchmark := visit.request.query.get("benchmark"):
        return Form({"benchmark": benchmark})
    return form_for(visit.request.query.get("goal", ""))


@pages.form("/runs/{id}/rescore")
async def rescore(visit: Visit) -> web.Response:
    async def score_again(form: Form) -> web.Response | None:
        if form.revision not in (None, run.spec_revision):  # Before any estimate, which is moot.
            raise ChangedError(say("library.changed"))
        spec = scoring.rescore(form)
        estimate = await runs.estimate_rescore(visit.call, run.id, spec)
        if form.intent == "estimate":
            form.result = estimate
            return None
        if estimate.calls:
            visit.confirm(_price_of(estimate))
        await runs.rescore_run(visit.call, run.id, spec)
        return visit.go("runs", run.id)

    run = await runs.get_run(visit.call, visit.path["id"])
    frozen = await runs.get_run_spec(visit.call, run.id, runs.SpecQuery())
    named = await runs.get_run_spec(visit.call, run.id, runs.SpecQuery(by_name=True))
    menus = await choices(visit.call, *FOR_TASKS)
    scoring = Scoring.of(frozen.tasks, named.tasks, menus["rubrics"], menus["models"])
    form = scoring.form()
    form.revision = run.spec_revision
    return await visit.edit(
        "runs/rescore.html", form, score_again, run=run, menus=menus, edits=scoring.edits
    )


def _price_of(estimate: RescoreEstimate) -> str:
    if estimate.cost is None:
        return say("run_form.rescore_calls", calls=estimate.calls)
    return say("run_form.rescore_cost", calls=estimate.calls, cost=estimate.cost)
