"""Every error leaves the gateway as an RFC 9457 problem document."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

import structlog
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import Field

from evalbus_shared.contracts.base import Message
from evalbus_shared.errors import EvalbusError, InvalidInputError, NotFoundError

MEDIA_TYPE = "application/problem+json"

_EXTRA_HEADERS = {
    401: {hdrs.WWW_AUTHENTICATE: "Bearer"},
    429: {hdrs.RETRY_AFTER: "10"},
    503: {hdrs.RETRY_AFTER: "1"},
}
_LONGEST_TEXT = 10_000

log = structlog.get_logger()


class Problem(Message):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(None, description="The place of the mistake, such as tasks[0].name.")


class UnreadableError(Exception):
    """The body is not JSON, or did not arrive whole."""


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Names the field of a refusal from a service that cannot know where its input came from."""
    try:
        yield
    except (NotFoundError, InvalidInputError) as error:
        error.field = error.field or field
        raise


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except EvalbusError as error:
        return _problem(error.status, error.detail, error.field)
    except UnreadableError as error:
        return _problem(400, str(error), "body")
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers[hdrs.ALLOW]
        response = _problem(405, f"this path takes {allowed}", "method")
        response.headers[hdrs.ALLOW] = allowed
        return response
    except web.HTTPNotFound:
        return _problem(404, "there is no such route; /docs lists them", "path")
    except web.HTTPError as error:
        return _problem(error.status, error.reason)
    except web.HTTPException:
        raise  # a redirect
    except Exception:
        log.exception("request failed", method=request.method, path=request.rel_url.raw_path)
        return _problem(500, "evalbus failed; its log has the cause")


def _problem(status: int, detail: str, field: str | None = None) -> web.Response:
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=_sendable(detail),
        field=field and _sendable(field),
    )
    return web.Response(
        status=status,
        body=problem.model_dump_json().encode(),
        content_type=MEDIA_TYPE,
        headers=_EXTRA_HEADERS.get(status),
    )


def _sendable(text: str) -> str:
    """It may quote the input, which can be long and need not be valid Unicode."""
    return text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
