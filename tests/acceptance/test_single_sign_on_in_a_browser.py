"""A person signs in through oidc-provider-mock, in Chromium."""

import re

import httpx
import pytest
from oidc_provider_mock import run_server_in_thread
from playwright.async_api import expect

from tests.support.api import Api
from tests.support.console import control, fill, follow, opened_chromium, press

# The provider's own use of Authlib.
pytestmark = pytest.mark.filterwarnings("ignore:get_jwt_config")


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # the provider has no TLS
    with run_server_in_thread(require_nonce=True) as server:
        yield f"http://localhost:{server.server_port}"


@pytest.fixture
def setting_overrides(issuer):
    return {"oidc_issuer": issuer, "oidc_client_id": "evalbus", "oidc_client_secret": "secret"}


def put_in_groups(issuer, *groups):
    claims = {"preferred_username": "ann", "groups": groups}
    httpx.put(f"{issuer}/users/u1", json=claims, trust_env=False).raise_for_status()


async def sign_on(page):
    await follow(page, "Use single sign-on")
    await page.get_by_placeholder("sub").fill("u1")
    await press(page, "Authorize")


async def test_a_person_gets_their_groups_roles_and_loses_one_with_its_group(
    embedded_platform, issuer
):
    async with Api(embedded_platform) as api, opened_chromium() as chromium:
        await api.ok("POST", api.root("/v1/workspaces"), {"name": "apps"})
        apps = api.root("/v1/workspaces/apps/groups")
        await api.ok("POST", apps, {"name": "staff", "role": "viewer"})
        admin = await chromium.as_administrator(embedded_platform)
        await follow(admin, "Settings")
        await follow(admin, "Groups")
        await follow(admin, "Add a group")
        await fill(admin, {"Name": "ml"})
        await control(admin, "Role").select_option("developer")
        await press(admin, "Save")
        await expect(admin.get_by_role("status")).to_have_text("Saved.")

        put_in_groups(issuer, "ml", "staff")
        page = await chromium.page(embedded_platform)
        # The provider's page asks for a style sheet from the web.
        await page.route(re.compile("^https:"), lambda route: route.abort())
        await page.goto("/console/w/apps/models")
        await sign_on(page)
        account = page.get_by_role("navigation", name="Your account")
        await expect(page).to_have_url(api.root("/console/w/apps/models"))
        await expect(account).to_have_text("ann Viewer")
        await follow(page, "Workspace apps")
        await follow(page, "default")
        await expect(account).to_have_text("ann Developer")
        await follow(admin, "Members")
        await expect(admin.get_by_role("row", name="ann")).to_contain_text("Single sign-on")

        put_in_groups(issuer, "staff")
        await press(page, "Sign out")
        await sign_on(page)
        await expect(page).to_have_url(api.root("/console/w/apps/runs"))
        assert (await page.goto("/console/w/default/runs")).status == 403
