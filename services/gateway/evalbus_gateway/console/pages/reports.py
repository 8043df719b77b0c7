"""A run's report, its samples, and its comparison with another run."""

from aiohttp import web

from evalbus_gateway.api import reports, runs
from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.errors import EvalbusError

_SAMPLES_PER_PAGE = 25

pages = Pages()


@pages.page("/runs/{id}/report")
async def report(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    query = visit.query(reports.RevisionQuery)
    return visit.render(
        "runs/report.html",
        run=run,
        report=await reports.get_report(visit.call, run.id, query),
        plots=(await reports.get_plots(visit.call, run.id, query)).items,
        revision=query.revision,
    )


@pages.page("/runs/{id}/samples")
async def samples(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    query = visit.query(reports.SamplesQuery, limit=_SAMPLES_PER_PAGE)
    return visit.render(
        "runs/samples.html",
        run=run,
        report=await reports.get_report(visit.call, run.id, query),
        page=await reports.list_side_by_side(visit.call, run.id, query),
        wanted=query.model_dump(include=set(reports.FilterQuery.model_fields)),
    )


@pages.page("/runs/{id}/compare")
async def compare(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    form = Form(dict(visit.request.query))
    if other := form.get("other"):
        try:
            query = visit.query(reports.CompareQuery)
            form.result = await reports.compare_runs(visit.call, run.id, other, query)
        except EvalbusError as error:
            form.error = error
    menus = await choices(visit.call, "recent_runs")
    return visit.render("runs/compare.html", run=run, form=form, menus=menus)
