"""An endpoint behind a proxy, or signed by a private CA. The address rules hold for both."""

import socket
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from evalbus import InvalidInputError
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.security import addresses
from tests.support.calling import asking, questions, run_echo, until
from tests.support.certificates import make_certificates
from tests.support.evals import sdk
from tests.support.fake_endpoint import FakeEndpoint
from tests.support.fake_protocols import Fail
from tests.support.proxy import LOGIN, Proxy


@pytest.fixture
def dead_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture
def certificates(tmp_path):
    return make_certificates(tmp_path)


@pytest.fixture
def tls(certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.both)
    return context


@pytest.fixture(params=["http", "https"])
def either_endpoint(request, tls):
    with FakeEndpoint(tls if request.param == "https" else None) as fake:
        yield fake


@pytest.fixture
def setting_overrides(certificates):
    return {"ca_file": certificates.authority}


async def test_a_model_and_a_judge_that_only_a_proxy_reaches(
    embedded_platform, either_endpoint, dead_port
):
    either_endpoint.script = lambda call: '{"score": 4}' if call.model == "judge" else call.prompt
    url = either_endpoint.url().replace(str(either_endpoint.port), str(dead_port))
    async with Proxy(either_endpoint.port) as proxy:
        model = either_endpoint.model(url=url, proxy=proxy.url, stream=True)
        outcome = await run_echo(
            embedded_platform, model, questions(3), judge=model | {"name": "judge"}
        )

    assert outcome.figure("accuracy.accuracy").value == 1
    assert outcome.figure("judge.score").value == 4
    assert all(f"127.0.0.1:{dead_port}" in asked for asked in proxy.asked)
    assert "proxy-secret" not in outcome.run.model_dump_json() + outcome.report.model_dump_json()


async def test_a_wrong_login_at_the_proxy_stops_the_model(embedded_platform, either_endpoint):
    async with Proxy(either_endpoint.port) as proxy:
        model = either_endpoint.model(proxy=proxy.url.replace("secret", "guess"))
        outcome = await run_echo(embedded_platform, model, questions(50))

    assert (outcome.run.status, either_endpoint.calls) == ("failed", [])
    assert "HTTP 407" in outcome.run.failure.model_dump_json()
    assert "proxy-guess" not in outcome.run.model_dump_json()


async def test_a_proxys_login_is_a_secret_and_a_stored_key_never_goes_to_another_proxy(
    embedded_platform, endpoint, dead_port
):
    models = sdk(embedded_platform).models
    endpoint.script = lambda call: Fail(500, f"{LOGIN} broke")
    async with Proxy(endpoint.port) as proxy:
        await models.create(endpoint.model(proxy=proxy.url, api_key="sk-secret"))
        shown = (await models.get("fake")).model_dump(exclude_none=True)
        await models.update("fake", shown)
        tested = await models.test("fake")

    assert endpoint.calls[0].headers["Authorization"] == "Bearer sk-secret"
    assert "secret" not in f"{shown} {tested}"
    with pytest.raises(InvalidInputError, match="the proxy has changed, so enter the key again"):
        await models.update("fake", shown | {"proxy": f"http://127.0.0.1:{dead_port}"})


@pytest.mark.parametrize("denied", ["endpoint", "proxy"])
async def test_the_address_rules_hold_for_the_proxy_and_for_what_is_behind_it(endpoint, denied):
    async with Proxy(endpoint.port) as proxy:
        port = endpoint.port if denied == "endpoint" else proxy.port
        async with asking(endpoint, deny_addresses=f"127.0.0.1:{port}") as ask:
            error = await ask(lambda call: "a", proxy=proxy.url)

    assert (error.cause, proxy.asked) == ("address denied", [])


@pytest.mark.parametrize(
    ("rules", "refusal"),
    [
        ({}, None),
        ({"deny_addresses": "Model.Test"}, "it is in EVALBUS_DENY_ADDRESSES"),
        ({"allow_addresses": "model.test:443"}, None),
        ({"allow_addresses": "model.test:80"}, "it is not in EVALBUS_ALLOW_ADDRESSES"),
    ],
)
async def test_a_name_that_only_the_proxy_resolves_goes_by_its_name(monkeypatch, rules, refusal):
    async def unresolved(host):
        return []

    monkeypatch.setattr(addresses, "_resolve", unresolved)
    guard = addresses.AddressGuard(Settings(**rules))

    assert await guard.refusal_behind_proxy("model.test", 443) == refusal


async def test_a_private_ca_is_trusted_only_when_it_is_set(tls, certificates):
    with FakeEndpoint(tls) as endpoint:
        async with (
            asking(endpoint) as ask,
            asking(endpoint, ca_file=certificates.authority) as told,
        ):
            error, reply = await ask(lambda call: "a"), await told(lambda call: "a")

    assert (error.cause, reply.text) == ("certificate not trusted", "a")
    assert "set EVALBUS_CA_FILE" in error.detail


def test_a_ca_file_without_a_certificate_is_refused_at_the_start(certificates):
    with pytest.raises(ValueError, match=r"ca_file\n.*no certificate"):
        Settings(ca_file=certificates.key)


async def test_a_webhook_may_be_signed_by_the_private_ca(embedded_platform, endpoint, tls):
    events = []

    async def receive(request):
        events.append(await request.json())
        return web.Response()

    application = web.Application()
    application.router.add_post("/", receive)
    server = TestServer(application)
    await server.start_server(ssl=tls)
    async with server:
        hook = {"name": "hook", "url": str(server.make_url("/")), "types": ["run.completed"]}
        await sdk(embedded_platform).webhooks.create(hook)
        outcome = await run_echo(embedded_platform, endpoint.model(), ["q"])
        await until(lambda: events)

    assert (server.scheme, events[0]["subject"]) == ("https", outcome.run.id)
