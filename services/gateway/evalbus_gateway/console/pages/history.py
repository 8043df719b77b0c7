"""A figure over many runs, and the size of the next run."""

from itertools import groupby
from operator import attrgetter

from aiohttp import web

from evalbus_gateway.api import history, reports, runs
from evalbus_gateway.console.choices import choices, every
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.comparing import HistoryPoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.sample_size import SampleSizeSpec

_USUAL_RUNS = 60

pages = Pages()


@pages.page("/history")
async def show_history(visit: Visit) -> web.Response:
    form = Form({"last": str(_USUAL_RUNS), **visit.request.query})
    points: list[HistoryPoint] = []
    try:
        query = visit.query(history.HistoryQuery, label=visit.labels, last=form.get("last") or None)
        points = await every(history.get_history, visit.call, query)
    except InvalidInputError as error:
        form.error = error
    menus = await choices(visit.call, "recent_runs", "metrics")
    line_of = attrgetter("task", "model", "figure")
    lines = [list(line) for _, line in groupby(sorted(points, key=line_of), line_of)]
    return visit.render("runs/history.html", section="history", form=form, menus=menus, lines=lines)


@pages.page("/runs/{id}/plan")
async def plan(visit: Visit) -> web.Response:
    call, form = visit.call, Form(dict(visit.request.query))
    run = await runs.get_run(call, visit.path["id"])
    report = await reports.get_report(call, run.id, reports.RevisionQuery())
    try:
        if form.values.keys() & SampleSizeSpec.model_fields:
            form.result = await history.plan_sample_size(call, run.id, visit.query(SampleSizeSpec))
    except InvalidInputError as error:
        form.error = error
    return visit.render("runs/plan.html", run=run, report=report, form=form)
