"""Mounts the console on the gateway. Its pages and templates load on the first visit."""

from aiohttp import web

from evalbus_gateway.console import ROOT


def mount(app: web.Application) -> None:
    app.router.add_get("/", _to_console)
    app.router.add_get(ROOT, _to_console)
    app.router.add_route("*", ROOT + "/{page:.*}", _serve)


async def _to_console(request: web.Request) -> web.Response:
    return web.Response(status=303, headers={"Location": f"{ROOT}/"})


async def _serve(request: web.Request) -> web.StreamResponse:
    from evalbus_gateway.console.site import serve

    return await serve(request)
