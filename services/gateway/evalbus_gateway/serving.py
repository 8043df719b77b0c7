"""Serving one route of the table over HTTP."""

from functools import partial
from typing import Any

from aiohttp import web

from evalbus_gateway import idempotency, streaming
from evalbus_gateway.arguments import arguments_of
from evalbus_gateway.bodies import read_body
from evalbus_gateway.call import Call, Download, Upload
from evalbus_gateway.routes import AnyRoute
from evalbus_gateway.signing_in import call_of
from evalbus_shared.errors import ConflictError, NotFoundError


def http_route(route: AnyRoute) -> web.RouteDef:
    # By itself aiohttp matches no name with a brace in it. Only `path` spans segments.
    patterns = {name: f"{{{name}:[^/]+}}" for name in ("workspace", *route.variables)}
    patterns["path"] = "{path:.+}"
    return web.RouteDef(route.method, route.path.format_map(patterns), partial(_serve, route), {})


async def _serve(route: AnyRoute, request: web.Request) -> web.StreamResponse:
    try:
        return await _respond(route, request)
    except (NotFoundError, ConflictError) as error:
        # Unless it says otherwise, such an error is about the thing that the path names.
        error.field = error.field or next(iter(route.variables), None)
        raise


async def _respond(route: AnyRoute, request: web.Request) -> web.StreamResponse:
    call = await call_of(request)
    await route.admit(call)
    body = b"" if route.inputs.get("body") is Upload else await read_body(request)
    arguments = arguments_of(route, request, body)
    if route.reply is Download:
        return await streaming.send(request, await route.carry_out(call, **arguments))

    work = partial(_json_reply, route, arguments)
    key = request.headers.get(idempotency.HEADER)
    if key is not None and route.is_repeatable:
        whole_request = ascii(request.rel_url.raw_path).encode() + body
        reply = await idempotency.once(call, key, whole_request, work)
    else:
        reply = await work(call)
    return web.json_response(text=reply, status=route.status) if reply else web.Response(status=204)


async def _json_reply(route: AnyRoute, arguments: dict[str, Any], call: Call) -> str:
    result = await route.carry_out(call, **arguments)
    return "" if result is None else route.reply_adapter.dump_json(result).decode()
