"""The first page, one's own password, and signing out.

These belong to no workspace. Each also has an address inside every one, so that the menu stays.
"""

from aiohttp import web

from evalbus_gateway.api import access
from evalbus_gateway.console import ROOT
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.pages.signing_in import signed_out
from evalbus_gateway.console.rendering import redirect
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.access import SignOut
from evalbus_shared.domain.specs.access import PasswordChange

pages = Pages()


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
