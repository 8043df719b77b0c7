"""Following and steering runs."""

from aiohttp import web

from evalbus_gateway.api import runs
from evalbus_gateway.console.choices import FOR_TASKS, choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.specs.evals import RescoreSpec, ResumeSpec, RetrySpec

pages = Pages()


@pages.page("/runs")
async def list_runs(visit: Visit) -> web.Response:
    labels = [label for label in visit.request.query.getall("label", []) if label]
    page = await runs.list_runs(visit.call, visit.query(runs.RunsQuery, label=labels))
    menus = await choices(visit.call, "benchmarks")
    return visit.render("runs/list.html", section="runs", page=page, menus=menus)


@pages.page("/runs/{id}")
async def overview(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    log = await runs.get_run_log(visit.call, run.id)
    return visit.render("runs/overview.html", run=run, log=log.items)


@pages.action("/runs/{id}/cancel")
async def cancel(visit: Visit) -> web.Response:
    return visit.go("runs", (await runs.cancel_run(visit.call, visit.path["id"])).id)


@pages.action("/runs/{id}/retry")
async def retry(visit: Visit) -> web.Response:
    return visit.go("runs", (await runs.retry_run(visit.call, visit.path["id"], RetrySpec())).id)


@pages.action("/runs/{id}/delete")
async def delete(visit: Visit) -> web.Response:
    await runs.delete_run(visit.call, visit.path["id"])
    return visit.go("runs", done="deleted")


@pages.form("/runs/{id}/resume")
async def resume(visit: Visit) -> web.Response:
    async def go_on(form: Form) -> web.Response:
        # The form shows the caps in force, so a form left blank lifts them all.
        spec = form.spec(ResumeSpec, budget=form.mapping("budget"))
        await runs.resume_run(visit.call, run.id, spec)
        return visit.go("runs", run.id)

    run = await runs.get_run(visit.call, visit.path["id"])
    return await visit.edit("runs/resume.html", Form.of(run, ResumeSpec), go_on, run=run)


@pages.form("/runs/{id}/rescore")
async def rescore(visit: Visit) -> web.Response:
    async def score_again(form: Form) -> web.Response | None:
        spec = form.spec(RescoreSpec)
        if form.intent == "estimate":
            form.result = await runs.estimate_rescore(visit.call, run.id, spec)
            return None
        await runs.rescore_run(visit.call, run.id, spec)
        return visit.go("runs", run.id)

    run = await runs.get_run(visit.call, visit.path["id"])
    menus = await choices(visit.call, *FOR_TASKS)
    return await visit.edit("runs/rescore.html", Form(), score_again, run=run, menus=menus)
