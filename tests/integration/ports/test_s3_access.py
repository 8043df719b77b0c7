"""S3 with the fewest rights, by virtual host, and as a pod's identity.

The cloud's identity services are stood in for on loopback. The keys that they give are MinIO's own.
"""

import asyncio
import json
import os
import socket
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer
from minio import Minio, MinioAdmin
from minio.credentials import AssumeRoleProvider, StaticProvider
from yarl import URL

from devstack import servers
from devstack.processes import HOST
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import InvalidInputError, UnavailableError
from evalbus_shared.platform.ports import s3_blobs
from evalbus_shared.platform.process.settings import Settings
from tests.support.deployment import ROOT

pytestmark = pytest.mark.xdist_group("s3_access")

REGION, DOMAIN = "eu-north-1", "s3.test"
KEYS = {"s3_access_key": "limited", "s3_secret_key": "the limited user's key"}
POD_TOKEN = "the-pods-secret-token"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """MinIO outside the default region, with a bucket, and a user who has the guide's rights."""
    server = servers.Minio(tmp_path_factory.mktemp("s3") / "minio")
    server.environment = {**server.environment, "MINIO_SITE_REGION": REGION, "MINIO_DOMAIN": DOMAIN}
    with server:
        root = {
            "endpoint": f"{HOST}:{server.port}",
            "credentials": StaticProvider(server.access_key, server.secret_key),
            "region": REGION,
            "secure": False,
        }
        Minio(**root).make_bucket(bucket_name="evalbus")
        admin = MinioAdmin(**root)
        admin.user_add(*KEYS.values())
        admin.policy_add("guide", ROOT / "deploy" / "s3-policy.json")
        admin.policy_set("guide", user=KEYS["s3_access_key"])
        yield server


@pytest.fixture(autouse=True)
def _no_cloud_of_the_developers(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@asynccontextmanager
async def serving(handler):
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handler)
    async with TestServer(application) as server:
        yield server


async def check_every_operation(settings):
    large = bytes(6 * 2**20)  # sent in parts
    with s3_blobs.opened(settings) as blobs:
        await blobs.make_bucket()
        await blobs.ping()
        await blobs.put("w/large", large)
        await blobs.put("w/small", b"text")
        assert await blobs.get("w/large") == large
        await blobs.delete("w/large")
        assert [blob.key async for blob in blobs.scan("w/")] == ["w/small"]
        await blobs.delete_prefix("w/")
        assert [blob async for blob in blobs.scan("w/")] == []


@asynccontextmanager
async def virtual_hosts_only(s3):
    """Stands in front of MinIO, which would take the bucket in the path too."""

    async def handle(request):
        if request.url.host == DOMAIN:
            denial = "<Error><Code>AccessDenied</Code></Error>"
            return web.Response(status=403, text=denial, content_type="application/xml")
        url = URL(s3.url + request.raw_path, encoded=True)
        sent = {"headers": request.headers, "data": await request.content.read() or None}
        async with session.request(request.method, url, **sent) as reply:
            return web.Response(status=reply.status, headers=reply.headers, body=await reply.read())

    async with ClientSession() as session, serving(handle) as server:
        yield server.port


async def test_the_rights_that_the_guide_lists_are_enough_without_a_region(s3):
    await check_every_operation(Settings(s3_url=s3.url, **KEYS))


async def test_a_store_that_takes_only_virtual_hosts(s3, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **named: resolve(HOST, *rest, **named)
    )
    async with virtual_hosts_only(s3) as port:
        url = f"http://{DOMAIN}:{port}"
        await check_every_operation(Settings(s3_url=url, s3_addressing="virtual", **KEYS))
        with pytest.raises(UnavailableError, match="AccessDenied"):
            await check_every_operation(Settings(s3_url=url, **KEYS))


@pytest.fixture(params=["web identity", "agent"])
async def cloud(request, s3, tmp_path, monkeypatch):
    """Gives keys that expire after `lifetime`, for the token in the pod's file."""
    role = AssumeRoleProvider(
        sts_endpoint=s3.url,
        access_key=KEYS["s3_access_key"],
        secret_key=KEYS["s3_secret_key"],
        region=REGION,
    )
    keys = await asyncio.to_thread(role.retrieve)
    cloud = SimpleNamespace(file=tmp_path / "token", lifetime=timedelta(hours=1), asked=0)
    cloud.file.write_text(POD_TOKEN)

    async def handle(asking):
        cloud.asked += 1
        if asking.query.get("WebIdentityToken", asking.headers.get("Authorization")) != POD_TOKEN:
            return web.Response(status=403)
        fields = {"AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key}
        fields["Expiration"] = f"{now() + cloud.lifetime:%Y-%m-%dT%H:%M:%SZ}"
        if asking.method == "GET":
            return web.Response(text=json.dumps(fields | {"Token": keys.session_token}))
        fields["SessionToken"] = keys.session_token
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        result = "AssumeRoleWithWebIdentityResult"
        return web.Response(text=f"<R><{result}><Credentials>{inner}</Credentials></{result}></R>")

    async with serving(handle) as server:
        if request.param == "agent":
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", str(server.make_url("/keys")))
            monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(cloud.file))
        else:
            monkeypatch.setenv("AWS_ENDPOINT_URL_STS", str(server.make_url("/")))
            monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(cloud.file))
        yield cloud


async def test_a_pods_identity_replaces_the_keys_and_is_renewed(s3, cloud):
    settings = Settings(s3_url=s3.url, s3_pod_identity=True)
    await check_every_operation(settings)
    assert cloud.asked == 1

    cloud.lifetime = timedelta(0)
    with s3_blobs.opened(settings) as blobs:
        await blobs.ping()
        cloud.file.write_text("another-secret-token")
        with pytest.raises(UnavailableError, match=r"identity got no keys.*403") as refusal:
            await blobs.ping()
        assert "secret-token" not in str(refusal.value)
        cloud.file.write_text(POD_TOKEN)
        await blobs.ping()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"s3_pod_identity": True}, "this pod was given no identity"),
        ({"s3_pod_identity": True, **KEYS}, "it replaces the two S3 keys"),
        ({"s3_addressing": "virtual", "s3_bucket": "with.dots", **KEYS}, "this bucket's dots"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_is_asked(given, cause):
    settings = Settings(s3_url=f"https://{HOST}", **given)
    with pytest.raises(InvalidInputError, match=cause), s3_blobs.opened(settings):
        pass
