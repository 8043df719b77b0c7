"""Following and steering runs, and reading their results."""

from contextlib import suppress
from functools import partial

from aiohttp import web

from evalbus_gateway.api import history, quotas, runs
from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.routes import AnyRoute
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import EvalbusError, InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.runs import Run, RunSpending
from evalbus_shared.domain.specs.evals import Budget, ResumeSpec, RetrySpec

_BUTTONS: dict[str, AnyRoute] = {
    "cancel": runs.cancel_run,
    "keep": quotas.keep_run,
    "stop-keeping": quotas.stop_keeping_run,
    "accept": history.accept_run,
    "stop-accepting": history.stop_accepting_run,
}

pages = Pages()


@pages.page("/runs")
async def list_runs(visit: Visit) -> web.Response:
    form, page = Form(dict(visit.request.query)), Page[Run](items=[])
    try:
        query = visit.query(runs.RunsQuery, label=visit.labels, monitors=bool(visit.labels))
        page = await runs.list_runs(visit.call, query)
    except InvalidInputError as error:
        form.error = error
    is_first_visit = not (page.items or any(visit.request.query.values()))
    menus = await choices(
        visit.call, "benchmarks", *(["models", "datasets"] if is_first_visit else [])
    )
    return visit.render("runs/list.html", section="runs", page=page, menus=menus, form=form)


@pages.page("/runs/{id}")
async def overview(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    log = await runs.get_run_log(visit.call, run.id)
    spent = await runs.get_run_spending(visit.call, run.id)
    return visit.render("runs/overview.html", run=run, log=log.items, spent=spent)


async def _press(button: AnyRoute, visit: Visit) -> web.Response:
    return visit.go("runs", (await button(visit.call, visit.path["id"])).id)


for name, button in _BUTTONS.items():
    pages.action(f"/runs/{{id}}/{name}")(partial(_press, button))


@pages.action("/runs/{id}/retry")
async def retry(visit: Visit) -> web.Response:
    return visit.go("runs", (await runs.retry_run(visit.call, visit.path["id"], RetrySpec())).id)


@pages.action("/runs/{id}/delete")
async def delete(visit: Visit) -> web.Response:
    await visit.confirm_deletion("run", visit.path["id"])
    await runs.delete_run(visit.call, visit.path["id"])
    return visit.go("runs", done="deleted")


@pages.form("/runs/{id}/resume")
async def resume(visit: Visit) -> web.Response:
    async def go_on(form: Form) -> web.Response:
        # The form shows the caps in force, so a form left blank lifts them all.
        spec = form.spec(ResumeSpec, budget=form.mapping("budget"))
        is_current = form.revision in (None, run.spec_revision)  # Else it is refused as changed.
        if spec.budget and is_current and not run.status.is_active:
            _check_has_room(spec.budget, spent)
        await runs.resume_run(visit.call, run.id, spec)
        return visit.go("runs", run.id)

    run = await runs.get_run(visit.call, visit.path["id"])
    spent = await runs.get_run_spending(visit.call, run.id)
    form = Form(
        {"budget": run.budget.model_dump() if run.budget else {}}, revision=run.spec_revision
    )
    needed = await _needed(visit, run, spent)
    return await visit.edit("runs/resume.html", form, go_on, run=run, spent=spent, needed=needed)


def _check_has_room(budget: Budget, spent: RunSpending) -> None:
    counted = {
        "calls": spent.calls,
        "tokens": spent.tokens + spent.estimated_tokens,
        "cost": (spent.cost or 0) + spent.estimated_cost,
    }
    for name, limit in budget:
        if limit is not None and counted[name] >= limit:
            raise InvalidInputError(say("quota.budget_still_spent"), f"budget.{name}")


async def _needed(visit: Visit, run: Run, spent: RunSpending) -> RunSpending | None:
    """For the whole run, if each call takes what one has taken so far."""
    with suppress(EvalbusError):  # Something that it used may be gone.
        spec = await runs.get_run_spec(visit.call, run.id, runs.SpecQuery())
        total = (await runs.dry_run(visit.call, spec)).total
        if not spent.tokens:
            tokens = total.input_tokens + total.output_tokens
            return RunSpending(calls=total.calls, tokens=tokens, cost=total.cost)
        times = total.calls / spent.calls
        cost = spent.cost and (spent.cost + spent.estimated_cost) * times
        tokens = round((spent.tokens + spent.estimated_tokens) * times)
        return RunSpending(calls=total.calls, tokens=tokens, cost=cost)
    return None
