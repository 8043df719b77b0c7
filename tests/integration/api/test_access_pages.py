"""The console's pages for members, the audit trail, one's account and signing in."""

import html
import re

import pytest

from evalbus_gateway.console import site
from tests.support.api import PASSWORD
from tests.support.console import Visitor, csrf_of, elements

APPS = "/console/w/apps"


@pytest.fixture
async def browser(api):
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "apps"})
    async with Visitor(api.platform) as visitor:
        yield visitor


async def add(api, name, role, workspace="default"):
    member = {"name": name, "role": role, "password": PASSWORD}
    await api.ok("POST", api.root(f"/v1/workspaces/{workspace}/members"), member)


async def submit(browser, page, typed, button=None):
    """Posts the page's hidden fields with what is typed, and the named button if it is given."""
    shown = [each for each in elements(page, "input") if "name" in each]
    fields = {each["name"]: each.get("value", "") for each in shown} | typed
    if button:
        [pressed] = [each for each in elements(page, "button") if each.get("name") == button]
        fields[button] = pressed["value"]
    return await browser.post(str(page.url), data=fields)


def words_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", markup)).split())


async def test_an_open_form_does_not_bring_back_an_old_role(api, browser):
    await add(api, "ann", "developer")
    await api.token("ci", "developer")
    await api.ok("POST", "groups", {"name": "ml", "role": "developer"})
    await browser.sign_in(api.platform.admin_token)
    edits = {
        "members/ann": {"password": "a new password"},
        "tokens/ci": {"rpm": "5"},
        "groups/ml": {},
    }

    for path, typed in edits.items():
        form = await browser.get(path)
        lowered = await api.ok("PUT", path, {"role": "viewer"})
        refused = await submit(browser, form, {"role": "developer", **typed})

        assert refused.status_code == 412 and "changed after you opened it" in refused.text
        assert await api.ok("GET", path) == lowered
    assert (await browser.sign_in_as("ann", PASSWORD)).url.path.endswith("/runs")


async def test_each_audit_row_says_what_changed_and_holds_no_secret(api, browser, endpoint):
    await add(api, "ann", "developer")
    await api.ok("PUT", "members/ann", {"role": "viewer"})
    await api.ok("PUT", "members/ann", {"role": "viewer", "password": "hush-hush"})
    await api.token("ci", "viewer")
    await api.ok("PUT", "tokens/ci", {"role": "viewer", "rpm": 60})
    model = await api.ok("POST", "models", endpoint.model("m", api_key="hush-1"))
    await api.ok("PUT", "models/m", model | {"description": "hush"})
    await api.ok("PUT", "models/m", model | {"description": "hush", "api_key": "hush-2"})

    await browser.sign_in(api.platform.admin_token)
    page = await browser.get("audit")

    last_cells = [row.rpartition("<td>")[2] for row in re.findall("(?s)<tr>.*?</tr>", page.text)]
    assert [words_of(cell) for cell in reversed(last_cells[1:])] == [
        "Role – → Developer",
        "Role Developer → Viewer",
        "Password",
        "Role – → Viewer",
        "Requests a minute – → 60",
        "",
        "description",
        "api_key",
    ]
    trail = await api.get("audit")
    lowered = [{"key": "role", "before": "developer", "after": "viewer"}]
    assert trail.json()["items"][-2]["changes"] == lowered
    assert "hush" not in page.text + trail.text


async def test_a_link_and_a_new_password_lead_back_to_the_same_workspace(api, browser):
    await add(api, "ann", "developer", "apps")
    signing_in = await browser.get(api.root(f"{APPS}/models"))
    page = await submit(browser, signing_in, {"name": "ann", "password": PASSWORD})
    assert page.url.path == f"{APPS}/models"

    account = await browser.get(api.root(f"{APPS}/account"))
    signing_in = await submit(browser, account, {"current": PASSWORD, "new": "a new password"})

    assert "Your password is changed" in signing_in.text
    page = await submit(browser, signing_in, {"name": "ann", "password": "a new password"})
    assert page.url.path == f"{APPS}/runs"


async def test_an_administrators_menu_stays_in_the_workspace(api, browser):
    await browser.sign_in(api.platform.admin_token)
    seen, waiting = set(), [f"{APPS}/runs"]
    while waiting:
        address = waiting.pop()
        page = await browser.get(api.root(address))
        assert "Workspace apps" in words_of(page.text), address
        links = {each["href"] for each in elements(page, "a") if each["href"].startswith(APPS)}
        waiting += links - seen
        seen |= links

    outside = ("", "account", "workspaces", "administrators", "installation-audit")
    assert {f"{APPS}/{name}" for name in outside} <= seen


async def test_a_token_pasted_with_spaces_works(api, browser):
    for token in (api.platform.admin_token, await api.token("ci", "viewer")):
        page = await browser.sign_in(f" {token} \n")
        assert page.url.path == "/console/w/default/runs"


async def test_the_only_admin_is_warned_before_they_step_down(api, browser):
    await add(api, "ann", "admin")
    await api.token("ci", "admin")
    browser.csrf = csrf_of(await browser.sign_in_as("ann", PASSWORD))

    leaving = await browser.send_form("members/ann/delete")
    warned = await submit(browser, await browser.get("members/ann"), {"role": "viewer"})
    assert "has no admin" in leaving.text and "has no admin" in warned.text
    assert (await api.ok("GET", "members/ann"))["role"] == "admin"
    await submit(browser, warned, {"role": "viewer"}, "_confirmed")
    assert (await api.ok("GET", "members/ann"))["role"] == "viewer"

    await add(api, "bob", "admin")
    await api.ok("PUT", "members/ann", {"role": "admin"})
    await submit(browser, await browser.get("members/ann"), {"role": "developer"})
    assert (await api.ok("GET", "members/ann"))["role"] == "developer"


def test_no_page_hides_another_at_the_same_address():
    paths = [page.path for section in site._SECTIONS for page in section.pages.declared]
    assert sorted(paths) == sorted(set(paths))
