"""The one page that needs no session."""

import secrets

from aiohttp import hdrs, web

from evalbus_gateway.console import ROOT
from evalbus_gateway.console.forms import Form, read_form
from evalbus_gateway.console.rendering import redirect, render
from evalbus_gateway.signing_in import BACKENDS, SESSION_COOKIE, csrf_token
from evalbus_shared.contracts.access import SignInWithPassword, SignInWithToken
from evalbus_shared.errors import EvalbusError
from evalbus_shared.runtime.rpc import ask

PATH = f"{ROOT}/sign-in"

# There is no session yet to make a CSRF token from, so the form has a cookie of its own.
_FORM_COOKIE = "evalbus_sign_in"


async def sign_in(request: web.Request) -> web.Response:
    secret = request.cookies.get(_FORM_COOKIE, "")
    if not secret.isalnum():
        secret = ""
    form = Form()
    if request.method == hdrs.METH_POST:
        form = await read_form(request, secret)
        try:
            return await _start_session(request, form)
        except EvalbusError as error:
            form.error = error
    secret = secret or secrets.token_hex(16)
    status = form.error.status if form.error else 200
    response = render(request, "access/sign_in.html", status, form=form, csrf=csrf_token(secret))
    _set_cookie(request, response, _FORM_COOKIE, secret)
    return response


async def _start_session(request: web.Request, form: Form) -> web.Response:
    shape = SignInWithToken if form.intent == "token" else SignInWithPassword
    session = await ask(request.app[BACKENDS].bus, form.spec(shape))
    wanted = request.query.get("next", "")
    is_ours = wanted.startswith(f"{ROOT}/") and wanted.isprintable()
    response = redirect(wanted if is_ours else f"{ROOT}/")
    _set_cookie(request, response, SESSION_COOKIE, session.token)
    return response


def _set_cookie(request: web.Request, response: web.Response, name: str, value: str) -> None:
    is_https = request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO) == "https"
    response.set_cookie(name, value, httponly=True, samesite="Lax", secure=is_https)
