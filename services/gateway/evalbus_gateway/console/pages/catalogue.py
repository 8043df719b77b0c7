"""The pages of every registered thing, and a benchmark's own."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from evalbus_gateway.api import catalogue, monitors
from evalbus_gateway.api.shapes import Paging
from evalbus_gateway.console.choices import FOR_TASKS
from evalbus_gateway.console.entries import EntryPages
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.routes import AnyRoute
from evalbus_shared.domain.catalogue import PROMPTS, RUBRICS
from evalbus_shared.domain.endpoints import sent_in_body
from evalbus_shared.domain.errors import EvalbusError
from evalbus_shared.domain.kinds import AnyKind
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import parse
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.tasks import BenchmarkSpec
from evalbus_shared.platform.security.masking import mask_url, secrets_in

pages = Pages()


async def _test_connection(visit: Visit, form: Form) -> object:
    row = parse(catalogue.ConnectionTestSpec, form.mapping("trial"), "trial")
    return await catalogue.test_model(visit.call, form.text("name"), row)


async def _before_a_secret_goes(visit: Visit, model: ModelSpec, spec: ModelSpec | None) -> None:
    """Runs and published benchmarks keep a model's settings, but use its present secrets."""
    if spec is None:
        return
    in_body = [secrets_in(sent_in_body(each)).keys() for each in (model, spec)]
    is_offline = spec.protocol == "offline"
    loses_key = model.api_key and (spec.api_key == "" or spec.auth or is_offline)
    loses_auth = model.auth and (spec.auth is None or is_offline)
    if loses_key or loses_auth or model.headers.keys() - spec.headers or in_body[0] - in_body[1]:
        await visit.confirm_change("model", model.name, say("library.secret_goes", name=model.name))
    if _route_of(spec) != _route_of(model):
        warning = say("library.url_stays", name=model.name)
        await visit.confirm_change("model", model.name, warning, only=["benchmark"])


def _route_of(model: ModelSpec) -> list[str | None]:
    return [url and mask_url(url) for url in (model.url, model.proxy)]


def _preview(route: AnyRoute, kind: AnyKind) -> Callable[[Visit, Form], Awaitable[object]]:
    """Of what is typed, which must be fit to save: a name alone would mean the saved entry."""

    async def preview(visit: Visit, form: Form) -> object:
        spec = form.spec(kind.spec, "trial")
        if kind.check:
            kind.check(spec)
        body = parse(route.inputs["body"], {kind.noun: spec, **form.mapping("trial")}, "trial")
        try:
            return await route(visit.call, body)
        except EvalbusError as error:
            error.field = error.field and _in_the_form(error.field, kind.noun)
            raise

    return preview


def _in_the_form(place: str, noun: str) -> str:
    """A preview's request has the entry under a key, and the form has the trial under one."""
    if place == "prompt":  # As its short form, which is the user's message alone.
        return "user"
    first, _, rest = place.partition(".")
    return rest if first == noun else f"trial.{place}"


_OWN_PAGES = [
    EntryPages(
        catalogue.models,
        menus=("prompts", "adapters", "datasets", "recent_runs"),
        trial=_test_connection,
        saves_for_trial=True,
        before_change=_before_a_secret_goes,
    ),
    EntryPages(
        catalogue.prompts, menus=("datasets",), trial=_preview(catalogue.preview_prompt, PROMPTS)
    ),
    EntryPages(
        catalogue.rubrics, menus=("datasets",), trial=_preview(catalogue.preview_rubric, RUBRICS)
    ),
    EntryPages(catalogue.benchmarks, menus=FOR_TASKS, has_tasks=True),
    EntryPages(monitors.entries, menus=FOR_TASKS),
]
_BY_ROUTES = {each.routes: each for each in _OWN_PAGES}
for routes in catalogue.ENTRY_ROUTES.values():
    _BY_ROUTES.get(routes, EntryPages(routes)).declare(pages)


@pages.action("/benchmarks/{name}/publish")
async def publish(visit: Visit) -> web.Response:
    benchmark = await catalogue.publish_benchmark(visit.call, visit.path["name"])
    return visit.go("benchmarks", benchmark.name, "leaderboard", done="published")


@pages.page("/benchmarks/{name}/pinned")
async def pinned(visit: Visit) -> web.Response:
    entry = await catalogue.benchmarks.get(visit.call, visit.path["name"])
    page = await catalogue.list_pinned_tasks(visit.call, entry.name, visit.paging)
    return visit.render("benchmarks/pinned.html", section="benchmarks", entry=entry, page=page)


@pages.page("/benchmarks/{name}/leaderboard")
async def leaderboard(visit: Visit) -> web.Response:
    entry = await catalogue.benchmarks.get(visit.call, visit.path["name"])
    page = await catalogue.get_leaderboard(visit.call, entry.name, visit.query(Paging))
    return visit.render(
        "benchmarks/leaderboard.html",
        section="benchmarks",
        entry=entry,
        form=Form.of(entry, BenchmarkSpec),
        page=page,
    )
