"""Passwords, and the sessions that the console signs in with."""

import asyncio
from datetime import timedelta

import pytest
from pydantic import SecretStr

from evalbus_gateway.signing_in import CSRF_HEADER, SESSION_COOKIE, csrf_token
from evalbus_registry.access import expiry, service
from evalbus_registry.access.passwords import MOST_ATTEMPTS
from evalbus_registry.access.sessions import StoredSession
from evalbus_shared.domain.access import (
    Authenticate,
    SignInWithPassword,
    SignInWithToken,
    SignOut,
)
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import TooManyError, UnauthorizedError
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.store.collection import Collection
from tests.support.api import PASSWORD, bearer, problem_of

ANN = {"name": "ann", "role": "developer", "password": PASSWORD}


async def sign_in(api, password=PASSWORD, name="ann", workspace="default"):
    request = SignInWithPassword(workspace=workspace, name=name, password=password)
    return (await ask(api.platform.backends.bus, request)).token


async def sign_in_with(api, token):
    return (await ask(api.platform.backends.bus, SignInWithToken(token=token))).token


async def works(api, session):
    return (await api.get("models", headers=bearer(session))).is_success


async def outcomes(attempts):
    return [type(error) for error in await asyncio.gather(*attempts, return_exceptions=True)]


def move_the_clock(monkeypatch, **by):
    monkeypatch.setattr(expiry, "now", lambda: now() + timedelta(**by))


async def test_a_password_opens_only_its_own_workspace(api):
    await api.ok("POST", "members", ANN)
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "other"})
    namesake = ANN | {"password": "chosen by the other admin"}
    await api.ok("POST", api.root("/v1/workspaces/other/members"), namesake)

    assert await works(api, await sign_in(api))
    assert not await works(api, await sign_in(api, namesake["password"], workspace="other"))
    with pytest.raises(UnauthorizedError):
        await sign_in(api, namesake["password"])


async def test_parallel_guesses_are_limited_until_the_window_passes(api, monkeypatch):
    await api.ok("POST", "members", ANN)
    errors = await outcomes(sign_in(api, f"guess {number}") for number in range(20))
    assert errors.count(UnauthorizedError) == MOST_ATTEMPTS
    assert errors.count(TooManyError) == 20 - MOST_ATTEMPTS
    with pytest.raises(TooManyError):
        await sign_in(api)

    move_the_clock(monkeypatch, minutes=16)
    assert await works(api, await sign_in(api))


async def test_naming_other_workspaces_buys_no_guesses_at_an_administrator(api):
    administrators = api.root("/v1/administrators")
    await api.ok("POST", administrators, {"name": "root", "password": PASSWORD})
    errors = await outcomes(sign_in(api, "guess", "root", f"w{number}") for number in range(8))
    assert errors.count(UnauthorizedError) == MOST_ATTEMPTS

    await api.ok("PUT", f"{administrators}/root", {"name": "root", "password": "a new password"})
    assert await works(api, await sign_in(api, "a new password", "root"))


async def test_a_member_without_a_password_cannot_sign_in(api):
    await api.ok("POST", "members", {"name": "ann", "role": "viewer"})
    errors = await outcomes([sign_in(api, ""), sign_in(api, "", name="nobody")])
    assert errors == [UnauthorizedError, UnauthorizedError]


async def test_changing_your_password_needs_the_old_one_and_ends_your_sessions(api):
    await api.ok("POST", "members", ANN)
    session = await sign_in(api)
    path, change = api.root("/v1/me/password"), {"current": "wrong", "new": "a new password"}
    assert problem_of(await api.put(path, json=change, headers=bearer(session))) == (422, "current")
    assert problem_of(await api.put(path, json=change | {"new": "short"})) == (422, "new")

    await api.ok("PUT", path, change | {"current": PASSWORD}, headers=bearer(session))
    assert not await works(api, session)
    assert await works(api, await sign_in(api, "a new password"))


async def test_each_way_of_ending_a_session_ends_it(api_on_both):
    api = api_on_both
    token = await api.token("ci", "viewer")
    endings = [
        lambda session: ask(api.platform.backends.bus, SignOut(token=session)),
        lambda session: api.ok("DELETE", api.root("/v1/me/sessions"), headers=bearer(session)),
        lambda session: api.ok("DELETE", "members/ci/sessions"),
        lambda session: api.ok("DELETE", "tokens/ci"),
    ]
    for end in endings:
        session = await sign_in_with(api, token)
        assert await works(api, session)
        await end(session)
        assert not await works(api, session)

    await api.token("ci", "admin")
    assert not await works(api, session)


async def test_a_session_cannot_renew_itself_and_expires(api, monkeypatch):
    session = await sign_in_with(api, api.platform.admin_token)
    with pytest.raises(UnauthorizedError):
        await sign_in_with(api, session)
    stored = Collection(api.platform.backends.documents, "sessions", StoredSession)
    await expiry.drop_expired(stored)
    assert await works(api, session)

    move_the_clock(monkeypatch, days=8)
    assert not await works(api, session)
    await expiry.drop_expired(stored)
    assert (await stored.page(Selection(), 1)).items == []


async def test_a_new_admin_token_ends_the_old_ones_sessions(embedded_backends):
    old = embedded_backends
    async with service.running(old):
        token = old.settings.admin_token.get_secret_value()
        session = await ask(old.bus, SignInWithToken(token=token))

    settings = old.settings.model_copy(update={"admin_token": SecretStr("another token")})
    async with service.running(Backends(settings, old.bus, old.documents, old.blobs)):
        with pytest.raises(UnauthorizedError):
            await ask(old.bus, Authenticate(token=session.token))


async def test_the_cookie_changes_nothing_without_its_own_csrf_token(api):
    session = await sign_in_with(api, api.platform.admin_token)
    del api.headers["Authorization"]
    api.headers["Cookie"] = f"{SESSION_COOKIE}={session}"
    prompt = {"name": "p", "user": "{{ input }}"}

    assert (await api.get("prompts")).status_code == 200
    for headers in ({}, {CSRF_HEADER: csrf_token("another session")}, {CSRF_HEADER: b"\xff"}):
        refused = await api.post("prompts", json=prompt, headers=headers)
        assert problem_of(refused) == (403, CSRF_HEADER)
    await api.ok("POST", "prompts", prompt, headers={CSRF_HEADER: csrf_token(session)})
