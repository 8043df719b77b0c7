"""Finds the page that a request asks for, and turns any refusal into a page too."""

from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import hdrs, web

from evalbus_gateway.console import ROOT
from evalbus_gateway.console.forms import UnconfirmedError
from evalbus_gateway.console.pages import (
    administration,
    catalogue,
    datasets,
    history,
    members,
    monitors,
    new_run,
    quotas,
    results,
    review,
    rows,
    runs,
    signing_in,
    traces,
)
from evalbus_gateway.console.rendering import redirect, render
from evalbus_gateway.console.visit import ConsolePage, Visit
from evalbus_shared.domain.errors import EvalbusError, NotFoundError, UnauthorizedError
from evalbus_shared.domain.messages import say

_SECTIONS = (
    administration,
    catalogue,
    datasets,
    history,
    members,
    monitors,
    new_run,
    quotas,
    results,
    review,
    rows,
    runs,
    signing_in,
    traces,
)
_PAGES: dict[str, ConsolePage] = {
    page.path: page for section in _SECTIONS for page in section.pages.declared
}
_ASSETS = {
    f"{ROOT}/static/{file.name}": file for file in (Path(__file__).parent / "static").iterdir()
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def serve(request: web.Request) -> web.StreamResponse:
    if asset := _ASSETS.get(request.path):
        return web.FileResponse(asset, headers={**_HEADERS, "Cache-Control": "no-cache"})
    response = await _respond(request)
    response.headers.update(_HEADERS)
    return response


async def _respond(request: web.Request) -> web.Response:
    visit = None
    try:
        if open_page := signing_in.PAGES.get(request.path):
            return await open_page(request)
        match = await _router().resolve(request)
        if match.route.resource is None:
            raise NotFoundError(say("request.no_page"))
        visit = await Visit.of(request, match)
        return await _PAGES[match.route.resource.canonical].show(visit)
    except UnauthorizedError:
        back = {"next": request.raw_path} if request.method == hdrs.METH_GET else {"ended": "1"}
        return redirect(f"{signing_in.PATH}?{urlencode(back)}")
    except UnconfirmedError as caution:
        assert visit and visit.form, "only a posted change is confirmed"
        visit.form.caution = caution
        return visit.render("caution.html", 409 if caution.is_blocked else 200, form=visit.form)
    except EvalbusError as error:
        if visit:
            return visit.render("refusal.html", error.status, error=error)
        return render(request, "refusal.html", error.status, error=error)


@cache
def _router() -> web.UrlDispatcher:
    router = web.UrlDispatcher()
    for page in _PAGES.values():
        # aiohttp's own pattern for a variable refuses braces, which a name may hold.
        resource = router.add_resource(page.path.replace("}", ":[^/]+}"))
        for method in page.methods:
            resource.add_route(method, serve)
    return router
