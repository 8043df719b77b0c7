"""A service's settings. Each is read from `EVALBUS_` and its name in capitals."""

import re
import ssl
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from evalbus_shared.platform.process.address_rules import AddressList


def is_secure(url: str) -> bool:
    """Whether nobody else can read what is sent there: it has TLS, or stays on this machine."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))


def named_paths(text: str) -> dict[str, str]:
    """Reads `name=path` pairs, separated by commas."""
    paths: dict[str, str] = {}
    for pair in filter(None, map(str.strip, text.split(","))):
        name, _, path = map(str.strip, pair.partition("="))
        if not (re.fullmatch(r"\w[\w.-]*", name) and path):
            raise ValueError(f"cannot read '{pair}'; write a name and a path, as in ml=/opt/ml")
        if name in paths:
            raise ValueError(f"'{name}' is named twice")
        paths[name] = path
    return paths


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="EVALBUS_", env_ignore_empty=True)

    data: Path = Field(Path(".evalbus"), description="The embedded store's folder.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8400, ge=0, le=65535, description="The port to listen on.")

    nats_url: str | None = Field(None, description="NATS servers, separated by commas.")
    nats_user: str | None = Field(None, description="The NATS user.")
    nats_password: SecretStr | None = Field(None, description="The NATS user's password.")
    nats_ca_file: FilePath | None = Field(None, description="Signs the NATS servers' certificates.")
    nats_cert_file: FilePath | None = Field(
        None, description="A client certificate for NATS, with its key in the same PEM file."
    )
    nats_replicas: int = Field(1, ge=1, le=5, description="Copies of each JetStream stream.")
    nats_event_days: int = Field(30, ge=1, description="How long NATS keeps result events.")
    mongo_url: SecretStr | None = Field(None, description="MongoDB; its path names the database.")
    s3_url: str | None = Field(None, description="MinIO or any other S3.")
    s3_access_key: str | None = Field(None, description="The S3 access key.")
    s3_secret_key: SecretStr | None = Field(None, description="The S3 secret key.")
    s3_pod_identity: bool = Field(
        False, description="Sign S3 requests as the pod's own cloud identity, in place of the keys."
    )
    s3_bucket: str = Field(
        "evalbus",
        pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$",
        description="The bucket. It is made if it is missing.",
    )
    s3_region: str | None = Field(None, description="The bucket's region. Unset, S3 is asked.")
    s3_addressing: Literal["auto", "path", "virtual"] = Field(
        "auto",
        description="`virtual` puts the bucket in the host name, and `path` in the path. "
        "`auto` is `virtual` for AWS and Aliyun only.",
    )
    s3_ca_file: FilePath | None = Field(None, description="Signs the S3 server's certificate.")

    secret_key: SecretStr | None = Field(None, description="Encrypts stored credentials.")
    old_secret_keys: SecretStr | None = Field(
        None, description="Keys that still decrypt during a rotation, separated by commas."
    )
    admin_token: SecretStr | None = Field(None, description="The first administrator's token.")

    public_url: str | None = Field(
        None,
        pattern=r"^https?://[^/?#\s]+/?$",
        description="Where browsers reach the gateway, for sign-on and for the link in report.md.",
    )
    password_sign_in: bool = Field(True, description="Whether anyone may sign in with a password.")
    oidc_issuer: str | None = Field(None, description="The OpenID provider, for single sign-on.")
    oidc_client_id: str | None = Field(None, description="The provider's id for evalbus.")
    oidc_client_secret: SecretStr | None = Field(
        None, description="That client's secret, unless it is a public client."
    )
    oidc_scopes: str = Field("profile email", description="The scopes to ask for besides `openid`.")
    oidc_name_claim: str = Field(
        "preferred_username", description="The claim that names a person at their first sign-in."
    )
    oidc_groups_claim: str = Field("groups", description="The claim that has a person's groups.")
    oidc_administrator_group: str | None = Field(
        None, description="The group whose people are administrators of the installation."
    )
    oidc_session_hours: float = Field(
        12, gt=0, le=24 * 30, description="How long a session from single sign-on lasts."
    )

    allow_addresses: AddressList = Field(
        "", description="If set, the only addresses that models and webhooks may have."
    )
    deny_addresses: AddressList = Field(
        "", description="Addresses that models and webhooks may not have."
    )
    ca_file: FilePath | None = Field(
        None,
        description="A private CA, trusted beside the system's for models, webhooks and sign-on.",
    )
    reuse_days: int = Field(30, ge=1, description="How long answers are kept for `reuse`.")

    preset_source: str | None = Field(
        None, description="A folder or a mirror that has the presets."
    )
    preset_cache: Path = Field(Path("~/.cache/evalbus"), description="Where presets are kept.")
    hub_cache_bytes: int = Field(
        4 * 2**30, ge=0, description="How much a server keeps there of the Hub's files."
    )

    code_sandbox_url: SecretStr | None = Field(
        None, description="The sandbox server, or SandboxFusion, that runs models' code."
    )
    code_pythons: str = Field(
        "",
        description="Python environments for models' code, as `name=path`, separated by commas.",
    )
    code_programs: int | None = Field(
        None,
        ge=1,
        le=128,
        description="Most programs at once in a sandbox server. Unset, one a core, up to 4.",
    )

    max_calls: int = Field(512, ge=1, description="Most calls to models at once, per process.")
    max_upload_bytes: int = Field(
        2 * 2**30, ge=1, description="The largest dataset file, unpacked."
    )
    max_otlp_bytes: int = Field(
        32 * 2**20, ge=1, description="The largest request with spans, unpacked."
    )
    trace_bytes_per_minute: int = Field(
        600 * 2**20, ge=1, description="Most bytes of spans that a workspace may send, unpacked."
    )
    open_trace_seconds: float = Field(
        120, gt=0, description="How long a trace that lacks a parent span waits for further spans."
    )
    max_unfinished_runs: int = Field(100, ge=1, description="Most unfinished runs per workspace.")
    workspace_deletion: bool = Field(
        False, description="Whether administrators may delete a workspace, with all that it stored."
    )
    event_days: int = Field(7, ge=2, le=3650, description="Days that the event log keeps an event.")
    adopt_runs: bool = Field(
        True, description="Embedded: go on with the runs that an earlier process left unfinished."
    )
    lease_seconds: float = Field(
        15, gt=0, description="How long a silent worker keeps its steps and its share of a limit."
    )
    batch_poll_seconds: float = Field(
        60, gt=0, description="The longest pause between two looks at a provider's batch."
    )
    trace_wait_seconds: float = Field(
        60, gt=0, description="How long a sample waits for its trace, for a model with `traces`."
    )
    drain_seconds: float = Field(
        60, ge=0, description="How long a stopping service waits for the calls in flight."
    )

    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The least important log lines that are written."
    )
    otlp_url: str | None = Field(None, description="An OTLP/HTTP collector that gets the traces.")

    @field_validator("ca_file")
    @classmethod
    def _holds_a_certificate(cls, path: Path | None) -> Path | None:
        try:
            if path:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError:
            raise ValueError("no certificate in PEM form can be read from this file") from None
        return path

    @field_validator("code_pythons")
    @classmethod
    def _names_paths(cls, text: str) -> str:
        named_paths(text)
        return text

    @field_validator("oidc_issuer")
    @classmethod
    def _has_tls(cls, issuer: str | None) -> str | None:
        if issuer and not is_secure(issuer):
            raise ValueError("give the provider's https address")
        return issuer

    @model_validator(mode="after")
    def _names_a_provider_and_a_client(self) -> Self:
        wanted = (self.oidc_issuer, self.oidc_client_id)
        if any((*wanted, self.oidc_administrator_group)) and not all(wanted):
            raise ValueError("single sign-on needs EVALBUS_OIDC_ISSUER and EVALBUS_OIDC_CLIENT_ID")
        return self

    @property
    def request_drain_seconds(self) -> float:
        """The server of a single command stops only when its one client has left."""
        return 0.1 if self.embedded and not self.adopt_runs else self.drain_seconds

    @property
    def embedded(self) -> bool:
        return not (self.nats_url or self.mongo_url or self.s3_url)
