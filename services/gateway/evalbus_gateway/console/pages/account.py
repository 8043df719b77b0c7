"""The first page, one's own password, and signing out."""

from aiohttp import web

from evalbus_gateway.api import account
from evalbus_gateway.console import ROOT
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.pages import signing_in
from evalbus_gateway.console.rendering import redirect
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.signing_in import SESSION_COOKIE
from evalbus_shared.contracts.access import SignOut
from evalbus_shared.specs.access import PasswordChange

pages = Pages()


@pages.page(f"{ROOT}/")
async def home(visit: Visit) -> web.Response:
    return visit.go("reviews" if visit.call.caller.role == "reviewer" else "runs")


@pages.form(f"{ROOT}/account")
async def own_account(visit: Visit) -> web.Response:
    async def change_password(form: Form) -> web.Response:
        await account.change_password(visit.call, form.spec(PasswordChange))
        return _signed_out()

    return await visit.edit("access/account.html", Form(), change_password, section="account")


@pages.action(f"{ROOT}/sign-out")
async def sign_out(visit: Visit) -> web.Response:
    await visit.call.ask(SignOut(token=visit.call.token))
    return _signed_out()


@pages.action(f"{ROOT}/sign-out-everywhere")
async def sign_out_everywhere(visit: Visit) -> web.Response:
    await account.end_my_sessions(visit.call)
    return _signed_out()


def _signed_out() -> web.Response:
    response = redirect(signing_in.PATH)
    response.del_cookie(SESSION_COOKIE)
    return response
