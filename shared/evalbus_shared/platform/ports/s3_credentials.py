"""What S3 requests are signed with: two fixed keys, or the pod's own cloud identity."""

import os
import ssl
import threading
from xml.etree.ElementTree import ParseError

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider, Provider, StaticProvider

from evalbus_shared.domain.errors import InvalidInputError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.settings import Settings

_TOKEN_FILE = "AWS_WEB_IDENTITY_TOKEN_FILE"
_AGENT_URL = "AWS_CONTAINER_CREDENTIALS_FULL_URI"
_STS_URL = "AWS_ENDPOINT_URL_STS"


def credentials_for(settings: Settings) -> Provider:
    if not settings.s3_pod_identity:
        assert settings.s3_access_key and settings.s3_secret_key, "connecting checks for them"
        return StaticProvider(settings.s3_access_key, settings.s3_secret_key.get_secret_value())
    if settings.s3_access_key or settings.s3_secret_key:
        raise InvalidInputError(
            "it replaces the two S3 keys, so unset them", "EVALBUS_S3_POD_IDENTITY"
        )
    # With neither, the SDK would ask the node's metadata service, whose role is not the pod's.
    if not (os.environ.get(_TOKEN_FILE) or os.environ.get(_AGENT_URL)):
        raise InvalidInputError(
            f"this pod was given no identity: neither {_TOKEN_FILE} nor {_AGENT_URL} is set",
            "EVALBUS_S3_POD_IDENTITY",
        )
    return _PodIdentity(settings)


class _PodIdentity(Provider):
    """Short-lived keys, which one thread renews for all as they expire."""

    def __init__(self, settings: Settings) -> None:
        trust = ssl.create_default_context()
        if settings.s3_ca_file:
            trust.load_verify_locations(settings.s3_ca_file)
        # urllib3 logs a retry with its URL, and the SDK puts the pod's token there.
        connections = urllib3.PoolManager(
            timeout=urllib3.Timeout(connect=2, read=20), retries=False, ssl_context=trust
        )
        sts_url = os.environ.get(_STS_URL) if os.environ.get(_TOKEN_FILE) else None
        self._source = IamAwsProvider(custom_endpoint=sts_url, http_client=connections)
        self._renewing = threading.Lock()

    def retrieve(self) -> Credentials:
        with self._renewing:
            try:
                return self._source.retrieve()
            except (
                ValueError,
                KeyError,
                ParseError,
                OSError,
                urllib3.exceptions.HTTPError,
            ) as error:
                raise UnavailableError(say("access.pod_has_no_keys", cause=_cause(error))) from None


def _cause(error: Exception) -> str:
    """A refusal quotes the URL, whose query holds the pod's token."""
    url, has_query, rest = str(error).partition("?")
    return f"{url} {rest.partition(' ')[2]}" if has_query else url
