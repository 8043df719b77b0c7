"""A run's report and samples, and one run against another."""

from aiohttp import web

from evalbus_gateway.api import history, reports, runs
from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.errors import EvalbusError

_SAMPLES_PER_PAGE = 25

pages = Pages()


@pages.page("/runs/{id}/answers")
async def answers(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    page = await runs.list_kept_answers(visit.call, run.id, visit.paging)
    return visit.render("runs/answers.html", run=run, page=page)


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


@pages.page("/runs/{id}/compare")
async def compare(visit: Visit) -> web.Response:
    call, form = visit.call, Form(dict(visit.request.query))
    run = await runs.get_run(call, visit.path["id"])
    report = await reports.get_report(call, run.id, reports.RevisionQuery())
    query = visit.query(history.ChangesPageQuery, limit=_SAMPLES_PER_PAGE)
    other = changed = None
    try:
        if form.get("other"):
            other = await runs.get_run(call, form.get("other"))
            form.result = await history.compare_runs(call, run.id, other.id, query)
            changed = await history.list_changed_samples(call, run.id, other.id, query)
    except EvalbusError as error:
        form.error = error
    return visit.render(
        "runs/compare.html",
        run=run,
        report=report,
        other=other,
        form=form,
        menus=await choices(call, "recent_runs"),
        page=changed,
        wanted=query.model_dump(include=set(history.ChangesQuery.model_fields)),
    )
