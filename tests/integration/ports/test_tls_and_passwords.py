import asyncio
import secrets
import ssl
from contextlib import suppress

import httpx
import pymongo
import pytest
from structlog.testing import capture_logs

from devstack.servers import Minio, Mongo, Nats, environment_for
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.platform.ports import mongo_documents, nats_link, s3_blobs
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.documents import Record
from evalbus_shared.platform.process.background import in_background
from tests.support.certificates import make_certificates
from tests.support.platform import settings_from

PASSWORD = secrets.token_hex(8)


def secured_minio(folder, files):
    minio = Minio(folder, "--certs-dir", str(files.key.parent))
    minio.url = minio.url.replace("http", "https")
    trust = ssl.create_default_context(cafile=files.authority)

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"{minio.url}/minio/health/cluster", verify=trust).is_success

    minio.is_ready = is_ready
    return minio


def add_mongo_user(url):
    with pymongo.MongoClient(url) as anyone:
        anyone.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
    with pymongo.MongoClient(url, username="root", password=PASSWORD) as root:
        roles = [{"role": "readWrite", "db": "evalbus"}]
        root.admin.command("createUser", "evalbus", pwd=PASSWORD, roles=roles)


@pytest.fixture
def secured(tmp_path):
    """Settings for three servers that take only TLS, and only with the password."""
    files = make_certificates(tmp_path)
    nats_options = [f"--tlscert={files.certificate}", f"--tlskey={files.key}", "--tlsverify"]
    nats_options += [f"--tlscacert={files.authority}", "--user=evalbus", f"--pass={PASSWORD}"]
    mongo_options = [f"--tlsCertificateKeyFile={files.both}", f"--tlsCAFile={files.authority}"]
    with (
        Nats(tmp_path / "nats", *nats_options) as nats,
        Mongo(tmp_path / "mongo", "--auth", "--tlsMode=requireTLS", *mongo_options) as mongo,
        secured_minio(tmp_path / "minio", files) as minio,
    ):
        tls = f"tls=true&tlsCAFile={files.authority}&tlsCertificateKeyFile={files.both}"
        add_mongo_user(f"{mongo.url}/?{tls}")
        with_password = mongo.url.replace("//", f"//evalbus:{PASSWORD}@")
        yield environment_for(nats, mongo, minio) | {
            "EVALBUS_NATS_URL": nats.url.replace("nats:", "tls:"),
            "EVALBUS_NATS_USER": "evalbus",
            "EVALBUS_NATS_PASSWORD": PASSWORD,
            "EVALBUS_NATS_CA_FILE": files.authority,
            "EVALBUS_NATS_CERT_FILE": files.both,
            "EVALBUS_MONGO_URL": f"{with_password}/evalbus?authSource=admin&{tls}",
            "EVALBUS_S3_CA_FILE": files.authority,
        }


async def test_back_ends_work_over_tls_and_say_why_they_refuse(secured):
    async with connected(settings_from(secured)) as backends:
        await backends.bus.enqueue("runner", b"step")
        assert (await backends.bus.take("runner", 30)).body == b"step"
        assert await backends.documents.insert("things", [Record("a", "")]) == 1
        await backends.blobs.put("w/a", b"kept")
        assert await backends.blobs.get("w/a") == b"kept"

    wrong_url = secured["EVALBUS_MONGO_URL"].replace(PASSWORD, "wrong")
    for port, mistake, cause in [
        (mongo_documents, {"mongo_url": wrong_url}, "AuthenticationFailed"),
        (s3_blobs, {"s3_secret_key": "wrong"}, "SignatureDoesNotMatch"),
        (s3_blobs, {"s3_ca_file": None}, "CERTIFICATE_VERIFY_FAILED"),
    ]:
        settings = settings_from(secured, **mistake)
        with port.opened(settings) as store, pytest.raises(UnavailableError, match=cause):
            await store.ping()

    for mistake, cause in [
        ({"nats_password": "wrong"}, "Authorization Violation"),
        ({"nats_ca_file": None}, "CERTIFICATE_VERIFY_FAILED"),
    ]:
        with capture_logs() as lines:
            link = nats_link.Link(settings_from(secured, **mistake))
            async with in_background(link.open()):
                while not lines:
                    await asyncio.sleep(0.02)
            await link.close()
        assert cause in lines[0]["cause"]
