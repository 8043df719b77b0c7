"""What the workspace spent, its caps, and the expiry of its runs."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from evalbus_gateway.api import quotas, runs
from evalbus_gateway.call import Call
from evalbus_gateway.console.choices import every
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.runs import RunStatus
from evalbus_shared.domain.specs.quotas import MonthlyCap, RetentionSpec
from evalbus_shared.platform.store.months import this_month

pages = Pages()


@pages.page("/spending")
async def spending(visit: Visit) -> web.Response:
    form = Form({"month": visit.request.query.get("month") or this_month()})
    try:
        query = visit.query(quotas.SpendingQuery)
    except InvalidInputError as error:
        form.error, query = error, quotas.SpendingQuery()
    spent = await quotas.get_spending(visit.call, query)
    paused = await every(runs.list_runs, visit.call, runs.RunsQuery(status=RunStatus.PAUSED))
    return visit.render(
        "quotas/spending.html",
        form=form,
        spent=spent,
        is_current=spent.month == this_month(),
        ceiling=await quotas.get_ceiling(visit.call),
        paused=[run for run in paused if run.pause and run.pause.by == "workspace"],
    )


@pages.form("/spending/cap")
async def cap(visit: Visit) -> web.Response:
    own, ceiling = await quotas.get_cap(visit.call), await quotas.get_ceiling(visit.call)
    return await _edit_cap(visit, own, quotas.set_cap, is_ceiling=False, other=ceiling)


@pages.form("/spending/ceiling")
async def ceiling(visit: Visit) -> web.Response:
    own, ceiling = await quotas.get_cap(visit.call), await quotas.get_ceiling(visit.call)
    return await _edit_cap(visit, ceiling, quotas.set_ceiling, is_ceiling=True, other=own)


@pages.form("/retention")
async def retention(visit: Visit) -> web.Response:
    async def save(form: Form) -> web.Response:
        spec = form.spec(RetentionSpec)
        if expiring := (await quotas.preview_retention(visit.call, spec)).runs:
            visit.confirm(say("quota.expire_at_once", runs=expiring))
        await quotas.set_retention(visit.call, spec)
        return visit.go("retention", done="saved")

    stored = Form.of(await quotas.get_retention(visit.call), RetentionSpec)
    return await visit.edit("quotas/retention.html", stored, save)


async def _edit_cap(
    visit: Visit,
    cap: MonthlyCap,
    write: Callable[[Call, MonthlyCap], Awaitable[MonthlyCap]],
    **context: object,
) -> web.Response:
    async def save(form: Form) -> web.Response:
        await write(visit.call, form.spec(MonthlyCap))
        return visit.go("spending", done="saved")

    stored = Form.of(cap, MonthlyCap)
    return await visit.edit("quotas/cap.html", stored, save, **context)
