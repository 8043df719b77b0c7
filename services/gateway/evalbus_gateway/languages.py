"""The language that a request's sender reads."""

from aiohttp import hdrs, web

from evalbus_shared.domain.specs.judging import Language


def language_of(request: web.Request) -> Language:
    wish = request.cookies.get("evalbus_language") or request.headers.get(hdrs.ACCEPT_LANGUAGE, "")
    return "zh" if wish.lower().startswith("zh") else "en"
