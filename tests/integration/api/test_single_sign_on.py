"""Single sign-on over plain HTTP, against a provider that can be made to misbehave."""

import asyncio
import json
import time
from base64 import urlsafe_b64encode
from datetime import timedelta

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey
from pydantic import ValidationError
from yarl import URL

from evalbus.launcher import launched
from evalbus_gateway.signing_in import SESSION_COOKIE
from evalbus_registry.access import expiry
from evalbus_registry.access.members import can_review
from evalbus_shared.domain.access import Authenticate, SignInWithPassword, SignInWithToken
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import ForbiddenError, UnauthorizedError
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.runtime.rpc import ask
from tests.support.api import PASSWORD, Api, bearer, offline_spec, problem_of
from tests.support.console import Visitor, elements
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, IdentityProvider, new_key
from tests.support.reviewing import review_of

START = "/console/sign-in/provider"


@pytest.fixture
async def provider():
    async with IdentityProvider() as provider:
        provider.expect("u1", "ann", "ml")
        yield provider


@pytest.fixture
def setting_overrides(provider):
    return provider.settings | {"oidc_administrator_group": "platform"}


@pytest.fixture
async def api(api):
    await api.ok("POST", "groups", {"name": "ml", "role": "developer"})
    return api


async def way_back(browser, **query):
    """Goes to the provider, and gives the address that it sends the browser back to."""
    there = await browser.get(browser.origin + START, params=query, follow_redirects=False)
    back = await browser.get(there.headers["Location"], follow_redirects=False)
    return URL(back.headers["Location"])


async def sign_on(api, **query):
    """The last page, and the session's headers if there is one."""
    async with Visitor(api.platform) as browser:
        page = await browser.get(api.root(START), params=query)
        session = browser.cookies.get(SESSION_COOKIE)
    return page, session and bearer(session)


async def me(api, session):
    return await api.ok("GET", api.root("/v1/me"), headers=session)


async def members(api):
    listed = await api.every_item("members", limit=1)
    return [(each["name"], each["role"], each.get("groups")) for each in listed]


def unsigned(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return b".".join([*(urlsafe_b64encode(part).rstrip(b"=") for part in parts), b""]).decode()


def signed_with(algorithm, key):
    return lambda claims: jwt.encode({"alg": algorithm, "kid": "first"}, claims, key)


async def test_one_sign_in_reaches_each_workspace_with_its_own_role(api, provider):
    for workspace in ("apps", "other"):
        await api.ok("POST", api.root("/v1/workspaces"), {"name": workspace})
    await api.ok("POST", "groups", {"name": "/all staff", "role": "viewer"})
    await api.ok("POST", api.root("/v1/workspaces/apps/groups"), {"name": "ml", "role": "viewer"})
    provider.expect("u1", "ann", "ml", "/all staff", "unmapped")

    page, ann = await sign_on(api, next="/console/w/apps/models")

    assert page.url.path == "/console/w/apps/models"
    assert (await me(api, ann))["roles"] == {"apps": "viewer", "default": "developer"}
    prompt = {"name": "p", "user": "{{ input }}"}
    replies = [
        await api.post(api.root(f"/v1/workspaces/{name}/prompts"), json=prompt, headers=ann)
        for name in ("default", "apps", "other")
    ]
    assert replies[0].status_code == 201
    assert [problem_of(reply) for reply in replies[1:]] == [(403, "role"), (403, "workspace")]
    listed = await api.ok("GET", api.root("/v1/workspaces"), headers=ann)
    assert listed["items"] == [{"name": "apps"}, {"name": "default"}]
    documents = api.platform.backends.documents
    able = [await can_review(documents, name, "ann") for name in ("default", "apps", "other")]
    assert able == [True, False, False]
    [newest, *_] = await api.every_item(api.root("/v1/workspaces/apps/audit"))
    assert (newest["actor"], newest["action"]) == ("ann", "sign_in")

    for elsewhere in ("//elsewhere.example/console/", "/console/w/other/runs"):
        page, _ = await sign_on(api, next=elsewhere)
        assert str(page.url) == api.root("/console/w/default/runs")


async def test_each_fault_of_an_id_token_is_refused(api, provider):
    wrong_claims = [
        ({"iss": "https://another.example"}, "claim &#39;iss&#39;"),
        ({"aud": "another-client"}, "claim &#39;aud&#39;"),
        ({"aud": [CLIENT_ID, "another"]}, "claim &#39;azp&#39;"),
        ({"aud": [CLIENT_ID, "another"], "azp": "another"}, "claim &#39;azp&#39;"),
        ({"nonce": "another"}, "claim &#39;nonce&#39;"),
        ({"nonce": None}, "claim &#39;nonce&#39;"),
        ({"sub": ""}, "claim &#39;sub&#39;"),
        ({"exp": None}, "claim &#39;exp&#39;"),
        ({"exp": int(time.time()) - 120}, "has expired"),
    ]
    for provider.overrides, cause in wrong_claims:
        page, session = await sign_on(api)
        assert (page.status_code, session) == (401, None), provider.overrides
        assert cause in page.text

    provider.overrides, genuine = {}, provider.sign
    by_another_key = signed_with("ES256", new_key("first"))
    by_the_secret = signed_with("HS256", OctKey.import_key(CLIENT_SECRET))
    for provider.sign in (by_another_key, by_the_secret, unsigned, lambda claims: "nonsense"):
        page, session = await sign_on(api)
        assert (page.status_code, session) == (401, None)
        assert "not signed by any key" in page.text
    assert await api.every_item(api.root("/v1/people")) == []

    provider.sign = genuine
    assert (await sign_on(api))[1]


async def test_a_wrong_or_old_state_is_refused(api, monkeypatch):
    async with Visitor(api.platform) as ann, Visitor(api.platform) as other:
        back = await way_back(ann)
        await way_back(other)
        replies = [await other.get(str(back))]
        for wrong in ("", "wrong", "{}é"):
            back = await way_back(ann)
            state = wrong.format(back.query["state"])
            replies.append(await ann.get(str(back.update_query(state=state))))
        back = await way_back(ann)
        monkeypatch.setattr(expiry, "now", lambda: now() + timedelta(minutes=11))
        replies.append(await ann.get(str(back)))

        assert [reply.status_code for reply in replies] == [401] * 5
        assert all("not begun in this browser" in reply.text for reply in replies)
        assert SESSION_COOKIE not in {*ann.cookies, *other.cookies}


@pytest.mark.parametrize(
    ("is_lax", "causes"),
    [(False, ("invalid_grant", "invalid_grant")), (True, ("finished already", "invalid_grant"))],
)
async def test_a_code_works_once_even_if_the_provider_would_take_it_again(
    api, provider, is_lax, causes
):
    provider.takes_codes_again = is_lax
    async with Visitor(api.platform) as ann, Visitor(api.platform) as again:
        back = await way_back(ann)
        again.cookies = dict(ann.cookies)
        assert (await ann.get(str(back))).url.path == "/console/w/default/runs"

        replayed = await again.get(str(back))
        in_a_new_sign_in = (await way_back(again)).update_query(code=back.query["code"])
        replies = [replayed, await again.get(str(in_a_new_sign_in))]
        assert SESSION_COOKIE not in again.cookies
    for reply, cause in zip(replies, causes, strict=True):
        assert reply.status_code == 401 and cause in reply.text


async def test_a_rotated_key_works_and_the_withdrawn_one_does_not(api, provider):
    assert (await sign_on(api))[1]
    old, provider.key = provider.key, new_key("second")
    assert (await sign_on(api))[1]

    provider.sign = signed_with("ES256", old)
    assert (await sign_on(api))[1] is None


async def test_a_provider_that_is_away_misnamed_or_unwilling_is_explained(api, provider):
    faults = [
        ({"issuer": "https://another.example"}, "must be exactly that"),
        ({"token_endpoint": "ftp://127.0.0.1/token"}, "without https"),
        ({"jwks_uri": None}, "not an OpenID provider"),
    ]
    for provider.discovery, cause in faults:
        page, _ = await sign_on(api)
        assert page.status_code == 503 and cause in page.text

    provider.discovery = {}
    async with Visitor(api.platform) as ann:
        first_tab, second_tab = await way_back(ann), await way_back(ann)
        denied = await ann.get(str(first_tab.update_query(error="access_denied")))
        await provider.server.close()
        unreachable = await ann.get(str(second_tab))
    assert denied.status_code == 401 and "access_denied" in denied.text
    assert unreachable.status_code == 503 and "cannot be reached" in unreachable.text


async def test_groups_that_the_id_token_lacks_come_from_the_same_persons_userinfo(api, provider):
    provider.overrides = {"groups": None}
    assert (await me(api, (await sign_on(api))[1]))["role"] == "developer"

    provider.userinfo = {"sub": "someone else"}
    assert (await sign_on(api))[1] is None


async def test_roles_follow_the_groups(api, provider):
    await api.ok("POST", "groups", {"name": "staff", "role": "viewer"})
    assert problem_of(await api.post("groups", json={"name": "ml", "role": "admin"}))[0] == 409
    provider.expect("u1", "ann", "ml", "staff")
    _, earlier = await sign_on(api)
    await api.ok("PUT", "groups/ml", {"role": "admin"})
    assert (await me(api, earlier))["role"] == "admin"
    assert problem_of(await api.put("members/ann", json={"role": "viewer"})) == (409, "name")
    assert problem_of(await api.delete("members/ann")) == (409, "name")

    provider.expect("u1", "ann", "staff")
    await sign_on(api)
    assert (await me(api, earlier))["role"] == "viewer"
    assert await members(api) == [("ann", "viewer", ["staff"])]

    provider.expect("u1", "ann", "unmapped")
    page, session = await sign_on(api)
    assert (page.status_code, session, await members(api)) == (403, None, [])
    assert (await api.get("models", headers=earlier)).status_code == 401

    provider.expect("u1", "ann", "staff")
    _, session = await sign_on(api)
    await api.ok("DELETE", "groups/staff")
    assert (await api.get("models", headers=session)).status_code == 401

    provider.expect("u1", "ann", "platform")
    assert (await me(api, (await sign_on(api))[1]))["role"] == "administrator"
    provider.expect("u2", "bob", "unmapped")
    assert (await sign_on(api))[1] is None
    assert [each["name"] for each in await api.every_item(api.root("/v1/people"))] == ["ann"]


async def test_each_role_that_a_person_loses_is_audited(api, provider):
    await api.ok("POST", "groups", {"name": "staff", "role": "viewer"})
    for groups in (["ml"], ["ml", "staff"], ["staff"], ["unmapped"], ["ml"]):
        provider.expect("u1", "ann", *groups)
        await sign_on(api)
    await api.ok("DELETE", api.root("/v1/people/ann"))

    told = [
        (entry["actor"], entry["action"], change["before"], change["after"])
        for entry in reversed(await api.every_item("audit"))
        for change in entry["changes"]
        if entry["target"] == "members/ann"
    ]
    assert told == [
        ("ann", "change_role", "developer", "viewer"),
        ("ann", "lose_role", "viewer", None),
        ("ann", "change_role", None, "developer"),
        ("admin", "lose_role", "developer", None),
    ]


async def test_lowering_a_group_that_a_reviewer_needs_is_cautioned(api, provider):
    await api.ok("POST", "groups", {"name": "staff", "role": "viewer"})
    provider.expect("u1", "ann", "ml", "staff")
    await sign_on(api)
    await api.upload()
    run = await api.run(offline_spec({"review": review_of("ann")}), "awaiting_review")
    lowered = {"name": "ml", "role": "viewer"}

    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        for path, fields in (("groups/ml", lowered), ("groups/ml/delete", {})):
            page = await visitor.send_form(path, fields)
            assert "could no longer submit these reviews" in page.text and run in page.text
        assert (await api.ok("GET", "groups/ml"))["role"] == "developer"
        await api.ok("PUT", "groups/staff", {"role": "reviewer"})
        await visitor.send_form("groups/ml", lowered)

    assert (await api.ok("GET", "groups/ml"))["role"] == "viewer"
    assert [each["name"] for each in await api.every_item("dependants/group/staff")] == [run]


async def test_a_person_is_their_subject_and_takes_over_no_name(api, provider):
    await api.ok("POST", "members", {"name": "ann", "role": "admin", "password": PASSWORD})
    await api.token("zed", "viewer")

    async def name_given(subject, wish):
        provider.expect(subject, wish, "ml")
        return (await me(api, (await sign_on(api))[1]))["name"]

    assert await asyncio.gather(*(name_given("u1", "ann") for _ in range(3))) == ["ann (2)"] * 3
    assert await name_given("u2", "ann") == "ann (3)"
    assert await name_given("u1", "renamed") == "ann (2)"
    assert await name_given("u3", "admin") == "admin (2)"
    assert await name_given("u4", " .<b>张\n三 ") == "<b>张三"
    by_sign_on = ["<b>张三", "admin (2)", "ann (2)", "ann (3)"]
    local = [("ann", "admin", None), ("zed", "viewer", None)]
    assert await members(api) == sorted([*local, *((n, "developer", ["ml"]) for n in by_sign_on)])
    namesake = {"name": "ann (2)", "role": "admin"}
    assert problem_of(await api.post("tokens", json=namesake)) == (409, "name")


async def test_each_way_of_ending_a_persons_session_ends_it(api, monkeypatch):
    async def pass_a_day(session):
        monkeypatch.setattr(expiry, "now", lambda: now() + timedelta(hours=13))

    endings = [
        lambda session: api.ok("DELETE", api.root("/v1/me/sessions"), headers=session),
        lambda session: api.ok("DELETE", "members/ann/sessions"),
        lambda session: api.ok("DELETE", api.root("/v1/people/ann")),
        pass_a_day,
    ]
    ended = []
    for end in endings:
        _, session = await sign_on(api)
        await me(api, session)
        await end(session)
        ended.append(session)
        assert {(await api.get("models", headers=each)).status_code for each in ended} == {401}


async def test_an_administrator_sees_and_removes_people_in_the_console(api):
    _, session = await sign_on(api)
    async with Visitor(api.platform) as admin:
        await admin.sign_in(api.platform.admin_token)
        assert "people/ann/delete" in (await admin.get("people")).text
        emptied = await admin.send_form("people/ann/delete")

    assert "after their first sign-in" in emptied.text
    assert (await api.get("models", headers=session)).status_code == 401


async def test_the_same_subject_of_another_issuer_is_someone_else(embedded_settings):
    async with launched(embedded_settings) as platform, Api(platform) as api:
        await api.ok("POST", "groups", {"name": "ml", "role": "developer"})
        _, earlier = await sign_on(api)
        assert (await me(api, earlier))["name"] == "ann"

    async with IdentityProvider() as other:
        other.expect("u1", "ann", "ml")
        settings = embedded_settings.model_copy(update={"oidc_issuer": other.issuer})
        async with launched(settings) as platform, Api(platform) as api:
            assert (await api.get("models", headers=earlier)).status_code == 401
            assert (await me(api, (await sign_on(api))[1]))["name"] == "ann (2)"


async def test_with_passwords_off_only_sign_on_and_tokens_get_in(embedded_settings):
    ann = {"name": "local", "role": "admin", "password": PASSWORD}
    login = SignInWithPassword(name="local", password=PASSWORD)
    async with launched(embedded_settings) as platform, Api(platform) as api:
        await api.ok("POST", "members", ann)
        await api.ok("POST", "groups", {"name": "ml", "role": "developer"})
        earlier = await ask(platform.backends.bus, login)

    settings = embedded_settings.model_copy(update={"password_sign_in": False})
    async with launched(settings) as platform, Api(platform) as api:
        bus = platform.backends.bus
        with pytest.raises(ForbiddenError, match="switched off"):
            await ask(bus, login)
        with pytest.raises(UnauthorizedError):
            await ask(bus, Authenticate(token=earlier.token))
        assert problem_of(await api.put("members/local", json=ann)) == (403, "password")
        assert problem_of(await api.post("members", json=ann | {"name": "new"}))[0] == 403
        page = await api.get(api.root("/console/sign-in"))
        assert "password" not in [each.get("type") for each in elements(page, "input")]

        assert (await sign_on(api))[1]
        assert await ask(bus, SignInWithToken(token=await api.token("ci", "viewer")))


async def test_another_gateway_and_registry_finish_a_sign_in_and_share_a_rate(real_settings):
    services = ["registry", "gateway"]
    async with launched(real_settings, services) as first, Api(first) as api:
        await api.ok("POST", "groups", {"name": "ml", "role": "developer"})
        limited = await api.ok("POST", "tokens", {"name": "ci", "role": "viewer", "rpm": 3})
        async with Visitor(first) as ann, launched(real_settings, services) as second:
            back = (await way_back(ann)).with_port(URL(second.url).port)
            assert (await ann.get(str(back))).url.path == "/console/w/default/runs"
            assert (await ann.get("runs")).url.path == "/console/w/default/runs"
            assert await members(api) == [("ann", "developer", ["ml"]), ("ci", "viewer", None)]

            urls = [f"{each.url}/v1/me" for each in (first, second)] * 6
            asked = (api.get(url, headers=bearer(limited["token"])) for url in urls)
            statuses = sorted(reply.status_code for reply in await asyncio.gather(*asked))
            assert statuses == [200] * 3 + [429] * 9


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"oidc_issuer": "http://id.example", "oidc_client_id": "c"}, "https address"),
        ({"oidc_issuer": "https://id.example"}, "EVALBUS_OIDC_CLIENT_ID"),
        ({"oidc_administrator_group": "platform"}, "EVALBUS_OIDC_ISSUER"),
    ],
)
def test_half_a_set_up_is_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(**given)


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"_claim_names": {"groups": "src1"}}, "over 200 groups"),
        ({"hd": "example.com"}, "sent no claim"),
        ({"groups": []}, "in 0 groups"),
    ],
)
async def test_a_missing_claim_is_not_called_zero_groups(api, provider, claims, words):
    provider.person = {"sub": "u1", "preferred_username": "ann", **claims}

    page, session = await sign_on(api)

    assert words in page.text and not session


@pytest.mark.parametrize(
    ("claim", "group", "verified", "is_let_in"),
    [
        ("hd", "example.com", True, True),
        ("email", "ann@example.com", True, True),
        ("email", "ann@example.com", False, False),
    ],
)
async def test_googles_domain_or_address_can_be_the_group(
    api, provider, claim, group, verified, is_let_in
):
    api.platform.backends.settings.oidc_groups_claim = claim
    await api.ok("POST", "groups", {"name": group, "role": "viewer"})
    address = {"email": "ann@example.com", "email_verified": verified}
    provider.person = {"sub": "u1", "hd": "example.com", **address}

    assert bool((await sign_on(api))[1]) == is_let_in
