"""The form that writes an eval file, estimates it and submits it."""

from aiohttp import web

from evalbus_gateway.api import runs
from evalbus_gateway.console.choices import FOR_TASKS, choices
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.specs.evals import EvalSpec

pages = Pages()


@pages.form("/new/runs")
async def new_run(visit: Visit) -> web.Response:
    async def submit(form: Form) -> web.Response | None:
        spec = form.spec(EvalSpec, models=[_model(form, row) for row in form.rows("models")])
        if form.intent == "estimate":
            form.result = await runs.dry_run(visit.call, spec)
            return None
        return visit.go("runs", (await runs.create_run(visit.call, spec)).id)

    await runs.create_run.admit(visit.call)
    initial = Form({"benchmark": visit.request.query.get("benchmark")})
    menus = await choices(visit.call, *FOR_TASKS, "benchmarks", "recent_runs")
    return await visit.edit("runs/new.html", initial, submit, section="runs", menus=menus)


def _model(form: Form, row: str) -> object:
    """A row names a registered model, or else describes an offline one."""
    offline = {key: value for key, value in form.mapping(row).items() if key != "by_task"}
    if by_task := form.pairs(f"{row}.by_task"):
        offline["answers"] = by_task
    return form.get(f"{row}.registered") or offline
