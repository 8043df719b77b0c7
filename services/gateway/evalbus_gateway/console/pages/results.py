"""A run's report and samples, and one run against another."""

import asyncio
import re
from contextlib import suppress
from typing import Any, Literal

from aiohttp import web

from evalbus_gateway.api import history, reports, review, runs
from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.sample_table import Row, Turning, columns_of, measures_of
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.errors import (
    ConflictError,
    EvalbusError,
    InvalidInputError,
    NotFoundError,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.runs import Run
from evalbus_shared.domain.specs.base import Spec

_SAMPLES_PER_PAGE = 25
_ROW_KEY = re.compile("([0-9]{1,12})-(.+)", re.DOTALL)
_ONLY_THE_OPEN_ROW = "X-Open-Row"  # The page's script sends this header as it moves between rows.

pages = Pages()


class _Reading(Spec):
    """The row that is open, and how its answers are shown."""

    open: str | None = None
    view: Literal["differences", "plain", "markdown"] = "differences"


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
        is_sent_back=await _has_cases_sent_back(visit, run),
    )


@pages.page("/runs/{id}/samples")
async def samples(visit: Visit) -> web.Response:
    call, form = visit.call, Form(dict(visit.request.query))
    run = await runs.get_run(call, visit.path["id"])
    query = visit.query(reports.SideBySideQuery, limit=_SAMPLES_PER_PAGE)
    report = await reports.get_report(call, run.id, query)
    if _ONLY_THE_OPEN_ROW in visit.request.headers:
        return await _open_row(visit, run, report, await _opened_sample(visit, report, query))
    page, opened, rows, columns = None, None, [], []
    try:
        page = await reports.list_side_by_side(call, run.id, query)
        rows = [Row.of_sample(sample, report, query.figure) for sample in page.items]
        columns = columns_of(report, rows, _chosen_columns(visit), query.sort)
        opened = await _opened_sample(visit, report, query)
    except (InvalidInputError, NotFoundError) as error:
        form.error = error
    wanted = query.model_dump(include=set(reports.FilterQuery.model_fields))
    table = {"page": page, "rows": rows, "columns": columns, "opened": opened, "wanted": wanted}
    status = form.error.status if form.error else 200
    return await _with_table(visit, "runs/samples.html", status, run, report, form=form, **table)


async def _opened_sample(visit: Visit, report: Report, query: reports.FilterQuery) -> Row | None:
    """It need not be on the page, so a link to it holds whatever the filter."""
    if (key := visit.query(_Reading).open) is None:
        return None
    if (found := _ROW_KEY.fullmatch(key)) is None:
        raise InvalidInputError(say("samples.no_row"), "open")
    results = await reports.results_of(visit.call, report.id, query)
    sample = await (await results.finder()).find(found[2], int(found[1]))
    return Row.of_sample(sample, report, query.figure)


@pages.page("/runs/{id}/compare")
async def compare(visit: Visit) -> web.Response:
    call, form = visit.call, Form(dict(visit.request.query))
    run = await runs.get_run(call, visit.path["id"])
    report = await reports.get_report(call, run.id, reports.RevisionQuery())
    query = visit.query(history.ChangesPageQuery, limit=_SAMPLES_PER_PAGE)
    is_whole = _ONLY_THE_OPEN_ROW not in visit.request.headers
    other, page, rows, columns = None, None, [], []
    try:
        if form.get("other"):
            other = await runs.get_run(call, form.get("other"))
            if is_whole:
                form.result = await history.compare_runs(call, run.id, other.id, query)
            page = await history.list_changed_samples(call, run.id, other.id, query)
            theirs = await reports.get_report(call, other.id, reports.RevisionQuery())
            rows = [Row.of_change(each, report, theirs) for each in page.items]
            columns = columns_of(report, rows, _chosen_columns(visit))
    except EvalbusError as error:
        form.error = error
    key = visit.query(_Reading).open
    opened = next((row for row in rows if row.key == key), None)
    if key and not opened:
        form.error = form.error or NotFoundError(say("samples.no_row"), "open")
    if not is_whole:
        return await _open_row(visit, run, report, opened)
    wanted = query.model_dump(include=set(history.ChangesQuery.model_fields))
    table = {"page": page, "rows": rows, "columns": columns, "opened": opened, "wanted": wanted}
    menus = await choices(call, "recent_runs")
    return await _with_table(
        visit, "runs/compare.html", 200, run, report, form=form, other=other, menus=menus, **table
    )


def _chosen_columns(visit: Visit) -> list[str]:
    return [name for name in visit.request.query.getall("column", []) if name]


async def _with_table(
    visit: Visit, template: str, status: int, run: Run, report: Report, **context: Any
) -> web.Response:
    """Drawn in a thread, since marking and rendering long answers takes a while."""
    context |= {"run": run, "report": report, "measures": measures_of(report)}
    here = visit.request.rel_url.without_query_params("open", "done")
    context["turning"] = Turning.of(here, context["page"].next if context["page"] else None)
    context["is_sent_back"] = await _has_cases_sent_back(visit, run)
    context["shown_as"] = visit.query(_Reading).view
    return await asyncio.to_thread(visit.render, template, status, **context)


async def _open_row(visit: Visit, run: Run, report: Report, row: Row | None) -> web.Response:
    if row is None:
        raise NotFoundError(say("samples.no_row"), "open")
    context = {"run": run, "report": report, "opened": row, "shown_as": visit.query(_Reading).view}
    return await asyncio.to_thread(visit.render, "runs/open_row.html", 200, **context)


async def _has_cases_sent_back(visit: Visit, run: Run) -> bool:
    with suppress(NotFoundError, ConflictError):  # It ended before its review began.
        if run.reviewers:
            progress = await review.get_review(visit.call, run.id)
            return any(each.sent_back for each in progress.reviewers)
    return False
