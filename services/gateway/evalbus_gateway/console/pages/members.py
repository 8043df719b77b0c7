"""Who may use a workspace: its members, its tokens, and the groups of single sign-on."""

from aiohttp import web

from evalbus_gateway.api import access
from evalbus_gateway.console.choices import every
from evalbus_gateway.console.entries import EntryPages
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.pages.review import confirm_stranding
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.domain.access import Member
from evalbus_shared.domain.base import now
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.sign_on import Group
from evalbus_shared.domain.specs.access import GroupSpec, MemberSpec, TokenSpec

pages = Pages()


async def _confirm_member_change(
    visit: Visit, member: Member, spec: MemberSpec | TokenSpec | None
) -> None:
    if member.signs_in_by != "token" or member.name == visit.call.caller.name:
        await _confirm_loss_of_admin(visit, member, spec)
    if spec and spec.role in ("sender", "viewer") and spec.role != member.role:
        await confirm_stranding(visit, member.name)


async def _confirm_group_change(visit: Visit, group: Group, spec: GroupSpec | None) -> None:
    await _confirm_loss_of_admin(visit, group, spec)
    if spec is None or spec.role in ("sender", "viewer"):
        warning = say("review.group_stranded", name=group.name)
        await visit.confirm_change("group", group.name, warning)


async def _confirm_loss_of_admin(
    visit: Visit, entry: Member | Group, spec: MemberSpec | TokenSpec | GroupSpec | None
) -> None:
    """Only a way in for people counts as another admin: a password or a group, and no token."""
    if entry.role != "admin" or (spec and spec.role == "admin"):
        return
    settings = visit.call.backends.settings
    ways_in: list[Member | Group] = []
    if settings.password_sign_in:
        listed = await every(access.members.page, visit.call)
        ways_in += [member for member in listed if member.signs_in_by == "password"]
    if settings.oidc_issuer:
        ways_in += await every(access.groups.page, visit.call)
    if not any(each.role == "admin" and each != entry for each in ways_in):
        visit.confirm(say("access.admin_is_the_last", workspace=visit.workspace))


EntryPages(access.members, before_change=_confirm_member_change).declare(pages)
EntryPages(access.groups, before_change=_confirm_group_change).declare(pages)
# A token is made on the page that lists them, so only this one of a kind's pages is declared.
pages.form("/tokens/{name}")(
    EntryPages(access.tokens, before_change=_confirm_member_change).change_page
)


@pages.action("/members/{name}/sign-out")
async def sign_member_out(visit: Visit) -> web.Response:
    await access.end_member_sessions(visit.call, visit.path["name"])
    return visit.go("members", visit.path["name"], done="signed-out")


@pages.form("/tokens")
async def tokens(visit: Visit) -> web.Response:
    async def create(form: Form) -> web.Response:
        made = await access.tokens.create(visit.call, form.spec(TokenSpec))
        return visit.render("access/new_token.html", section="tokens", made=made)

    page = await access.tokens.page(visit.call, visit.paging)
    return await visit.edit(
        "access/tokens.html", Form(), create, section="tokens", page=page, now=now()
    )


@pages.action("/tokens/{name}/delete")
async def revoke_token(visit: Visit) -> web.Response:
    entry = await access.tokens.get(visit.call, visit.path["name"])
    await _confirm_member_change(visit, entry, None)
    await confirm_stranding(visit, entry.name)
    await access.tokens.delete(visit.call, entry.name)
    return visit.go("tokens", done="deleted")
