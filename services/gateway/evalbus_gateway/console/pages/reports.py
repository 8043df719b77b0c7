"""A run's report and its samples."""

from aiohttp import web

from evalbus_gateway.api import reports, runs
from evalbus_gateway.console.visit import Pages, Visit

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
