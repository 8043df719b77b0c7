"""Turning a request's path, query and body into an operation's typed arguments."""

import re
from functools import cache
from typing import Any, get_origin

from aiohttp import hdrs, web
from pydantic import BaseModel, create_model

from evalbus_gateway.bodies import decode_json, upload_of, uploads_of
from evalbus_gateway.call import Upload, Uploads
from evalbus_gateway.routes import AnyRoute
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import Spec, parse

_UNUSABLE = re.compile("[\x00-\x1f\ud800-\udfff]")


def arguments_of(route: AnyRoute, request: web.Request, body: bytes) -> dict[str, Any]:
    variables = {name: text for name, text in request.match_info.items() if name != "workspace"}
    arguments = dict(parse(path_shape(route), variables))
    if shape := route.inputs.get("query"):
        arguments["query"] = parse(shape, _query_values(request, shape))
    shape = route.inputs.get("body")
    if shape is Upload:
        arguments["body"] = upload_of(request)
    elif shape is Uploads:
        arguments["body"] = uploads_of(request)
    elif shape:
        values = _without_read_only_keys(route, decode_json(body))
        if route.method == "PUT" and "name" in arguments:
            values.setdefault("name", arguments["name"])
        arguments["body"] = parse(shape, values)
    return arguments


def _without_read_only_keys(route: AnyRoute, values: dict[str, Any]) -> dict[str, Any]:
    """What GET gave can be sent back: to PUT, or whole to POST, as a copy under another name."""
    shown = getattr(route.reply, "model_fields", {}) | getattr(
        route.reply, "model_computed_fields", {}
    )
    read_only = shown.keys() - route.inputs["body"].model_fields.keys()
    always_there = {key for key in read_only if shown[key].exclude_if is None}
    is_sent_back = route.method == "PUT" or always_there <= values.keys()
    if "name" in shown and is_sent_back:
        return {key: value for key, value in values.items() if key not in read_only}
    return values


@cache
def path_shape(route: AnyRoute) -> type[BaseModel]:
    fields: dict[str, Any] = {name: (hint, ...) for name, hint in route.variables.items()}
    return create_model(route.name, __base__=Spec, **fields)


def _query_values(request: web.Request, shape: type[BaseModel]) -> dict[str, str | list[str]]:
    values: dict[str, str | list[str]] = {}
    for name, given in _query_texts(request, shape).items():
        if any(_UNUSABLE.search(text) for text in (name, *given)):
            raise InvalidInputError(say("request.not_text"), name)
        field = shape.model_fields.get(name)
        takes_many = field is not None and get_origin(field.annotation) is list
        if len(given) > 1 and not takes_many:
            raise InvalidInputError(say("request.given_twice"), name)
        values[name] = given if takes_many else given[0]
    return values


def _query_texts(request: web.Request, shape: type[BaseModel]) -> dict[str, list[str]]:
    texts = {name: request.query.getall(name) for name in request.query}
    # A browser resumes an event stream at the same address, and says where in this header.
    if "after" in shape.model_fields and (resume := request.headers.get(hdrs.LAST_EVENT_ID)):
        texts["after"] = [resume]
    return texts
