"""Signing in and out, the first page, and one's own password.

Those in `PAGES` need no session. The others belong to no workspace, and each also has an address
inside every one, so that the menu stays.
"""

import re
import secrets

from aiohttp import hdrs, web

from evalbus_gateway.api import access
from evalbus_gateway.console import ROOT
from evalbus_gateway.console.forms import Form, read_form
from evalbus_gateway.console.rendering import address, redirect, render
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.signing_in import BACKENDS, SESSION_COOKIE, csrf_token, public_url
from evalbus_shared.domain.access import (
    DEFAULT_WORKSPACE,
    Session,
    SignInWithPassword,
    SignInWithToken,
    SignOut,
)
from evalbus_shared.domain.errors import EvalbusError, UnauthorizedError
from evalbus_shared.domain.messages import say, sendable
from evalbus_shared.domain.sign_on import SIGN_ON_SECONDS, FinishSignOn, StartSignOn
from evalbus_shared.domain.specs.access import PasswordChange
from evalbus_shared.platform.runtime.rpc import ask

PATH = f"{ROOT}/sign-in"

_CALLBACK = f"{PATH}/callback"
# There is no session yet to make a CSRF token from, so the form has a cookie of its own.
_FORM_COOKIE = "evalbus_sign_in"
_IN_WORKSPACE = re.compile(rf"{ROOT}/w/([a-z0-9_-]+)/")
_LONGEST_IN_A_COOKIE = 1500
_LONGEST_REASON = 200

pages = Pages()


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
    response = render(
        request,
        "access/sign_in.html",
        form.error.status if form.error else 200,
        form=form,
        csrf=csrf_token(secret),
        wanted_workspace=_workspace_in(_wanted(request)) or DEFAULT_WORKSPACE,
    )
    _set_cookie(request, response, _FORM_COOKIE, secret)
    return response


async def go_to_provider(request: web.Request) -> web.Response:
    wanted = _wanted(request)
    if len(wanted.encode()) > _LONGEST_IN_A_COOKIE:
        wanted = _home(_workspace_in(wanted))
    asking = StartSignOn(redirect_uri=public_url(request) + _CALLBACK, destination=wanted)
    start = await ask(request.app[BACKENDS].bus, asking)
    response = redirect(start.url)
    cookie = _ticket_cookie(start.state)
    _set_cookie(request, response, cookie, start.ticket, _CALLBACK, SIGN_ON_SECONDS)
    return response


async def come_back(request: web.Request) -> web.Response:
    state = sendable(request.query.get("state", ""))
    cookie = _ticket_cookie(state)
    try:
        response = await _finish_sign_on(request, state, sendable(request.cookies.get(cookie, "")))
    except EvalbusError as error:
        response = render(request, "refusal.html", error.status, error=error)
    response.del_cookie(cookie, path=_CALLBACK)
    return response


PAGES = {PATH: sign_in, f"{PATH}/provider": go_to_provider, _CALLBACK: come_back}


def signed_out(workspace: str, done: str = "") -> web.Response:
    response = redirect(address(PATH, next=_home(workspace), done=done))
    response.del_cookie(SESSION_COOKIE)
    return response


async def _start_session(request: web.Request, form: Form) -> web.Response:
    bus = request.app[BACKENDS].bus
    if form.intent == "token":
        return _signed_in(request, await ask(bus, form.spec(SignInWithToken)), _wanted(request))
    login = form.spec(SignInWithPassword)
    wanted, workspace = _wanted(request), login.workspace
    if (_workspace_in(wanted) or DEFAULT_WORKSPACE) != workspace:
        wanted = _home(workspace)
    return _signed_in(request, await ask(bus, login), wanted)


async def _finish_sign_on(request: web.Request, state: str, ticket: str) -> web.Response:
    if ticket and (reason := request.query.get("error")):
        raise UnauthorizedError(say("sign_on.refused", reason=sendable(reason[:_LONGEST_REASON])))
    asking = FinishSignOn(ticket=ticket, state=state, code=sendable(request.query.get("code", "")))
    end = await ask(request.app[BACKENDS].bus, asking)
    return _signed_in(request, end.session, end.destination)


def _signed_in(request: web.Request, session: Session, wanted: str) -> web.Response:
    """The last person at this browser may have left it in a workspace that this one lacks."""
    workspace = _workspace_in(wanted)
    may_enter = not workspace or session.caller.within(workspace).may("viewer", workspace)
    response = redirect(wanted if may_enter else _home(None))
    _set_cookie(request, response, SESSION_COOKIE, session.token)
    return response


def _wanted(request: web.Request) -> str:
    """The page to go on to, which is never one outside the console."""
    wanted = request.query.get("next", "")
    return wanted if wanted.startswith(f"{ROOT}/") and wanted.isprintable() else _home(None)


def _workspace_in(page: str) -> str | None:
    found = _IN_WORKSPACE.match(page)
    return found[1] if found else None


def _home(workspace: str | None) -> str:
    return address(f"{ROOT}/w", workspace, "") if workspace else f"{ROOT}/"


def _ticket_cookie(state: str) -> str:
    """One for each sign-in, so that two tabs can sign in at once."""
    return f"evalbus_sign_on_{state.encode().hex()[:16]}"


def _set_cookie(
    request: web.Request,
    response: web.Response,
    name: str,
    value: str,
    path: str = "/",
    seconds: int | None = None,
) -> None:
    is_https = public_url(request).startswith("https")
    response.set_cookie(
        name, value, path=path, max_age=seconds, httponly=True, samesite="Lax", secure=is_https
    )


@pages.page("/")
@pages.page(f"{ROOT}/")
async def home(visit: Visit) -> web.Response:
    if not visit.may("viewer"):
        return redirect(f"{ROOT}/")
    return visit.go("reviews" if visit.call.caller.role == "reviewer" else "runs")


@pages.form("/account")
@pages.form(f"{ROOT}/account")
async def own_account(visit: Visit) -> web.Response:
    async def change_password(form: Form) -> web.Response:
        await access.change_password(visit.call, form.spec(PasswordChange))
        return signed_out(visit.workspace, done="password-changed")

    return await visit.edit("access/account.html", Form(), change_password, section="account")


@pages.action("/sign-out")
@pages.action(f"{ROOT}/sign-out")
async def sign_out(visit: Visit) -> web.Response:
    await visit.call.ask(SignOut(token=visit.call.token))
    return signed_out(visit.workspace)


@pages.action("/sign-out-everywhere")
async def sign_out_everywhere(visit: Visit) -> web.Response:
    await access.end_my_sessions(visit.call)
    return signed_out(visit.workspace, done="signed-out")
