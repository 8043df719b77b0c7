"""The review workbench and the second review. Their scripts save marks through the API."""

from aiohttp import web

from evalbus_gateway.api import review, runs
from evalbus_gateway.console.choices import choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.review import ReplacementSpec

pages = Pages()


pages.listing("/reviews", review.list_open_reviews, "review/list.html", "reviews")


@pages.form("/runs/{id}/review")
async def overview(visit: Visit) -> web.Response:
    async def replace(form: Form) -> web.Response:
        spec = form.spec(ReplacementSpec)
        await review.replace_reviewer.admit(visit.call)
        if count := sum(each.unfinished for each in progress.reviewers if each.name == spec.old):
            visit.confirm(say("review.half_done_is_left", old=spec.old, new=spec.new, count=count))
        await review.replace_reviewer(visit.call, run.id, spec)
        return visit.go("runs", run.id, "review", done="replaced")

    run = await runs.get_run(visit.call, visit.path["id"])
    try:
        progress = await review.get_review(visit.call, run.id)
    except ConflictError:
        return visit.render("review/not_yet.html", run=run)
    own = next((each for each in progress.reviewers if each.name == visit.call.caller.name), None)
    return await visit.edit(
        "review/overview.html",
        Form(),
        replace,
        run=run,
        review=progress,
        own=own,
        page=await review.list_cases(visit.call, run.id, visit.paging) if own else None,
        menus=await choices(visit.call, "members"),
    )


@pages.page("/runs/{id}/review/cases/{case}")
async def workbench(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    case = await review.get_case(visit.call, run.id, _case_id(visit))
    progress = await review.get_review(visit.call, run.id)
    own = next(each for each in progress.reviewers if each.name == visit.call.caller.name)
    return visit.render("review/case.html", run=run, case=case, own=own)


@pages.action("/runs/{id}/review/submit")
async def submit(visit: Visit) -> web.Response:
    await review.submit_review(visit.call, visit.path["id"])
    return visit.go("runs", visit.path["id"], "review", done="submitted")


@pages.page("/runs/{id}/review/second")
async def second_review(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    page = await review.list_second_cases(visit.call, run.id, visit.paging)
    return visit.render("review/second.html", run=run, page=page)


@pages.page("/runs/{id}/review/second/cases/{case}")
async def second_workbench(visit: Visit) -> web.Response:
    run = await runs.get_run(visit.call, visit.path["id"])
    case = await review.get_second_case(visit.call, run.id, _case_id(visit))
    progress = await review.get_review(visit.call, run.id)
    return visit.render("review/second_case.html", run=run, case=case, review=progress)


@pages.action("/runs/{id}/review/second/submit")
async def submit_second(visit: Visit) -> web.Response:
    progress = await review.submit_second_review(visit.call, visit.path["id"])
    if not progress.complete:  # Cases were sent back.
        return visit.go("runs", visit.path["id"], "review", done="submitted")
    return visit.go("runs", visit.path["id"], done="submitted")


async def confirm_stranding(visit: Visit, name: str) -> None:
    """For a change that would keep a member or a token from submitting their reviews."""
    await visit.confirm_change("member", name, say("review.stranded", name=name), only=["review"])


def _case_id(visit: Visit) -> int:
    case = visit.path["case"]
    if not (case.isdecimal() and len(case) <= 12):
        raise NotFoundError(say("review.no_such_case", case=case))
    return int(case)
