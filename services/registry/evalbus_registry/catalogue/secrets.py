"""Takes a model's secrets out of it: what is left can be shown, and the rest is encrypted."""

import re
from dataclasses import dataclass
from hashlib import sha256

from pydantic import Field
from yarl import URL

from evalbus_registry.catalogue.auth import (
    changed_auth,
    check_only_bearer,
    mask_auth,
    token_address,
    unmask_auth,
)
from evalbus_shared.domain.base import Message
from evalbus_shared.domain.endpoints import Credential, Endpoint, sent_in_body
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.functions import Function
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import carry
from evalbus_shared.domain.specs.functions import read_function
from evalbus_shared.domain.specs.models import ModelKeys, ModelSpec
from evalbus_shared.platform.security.masking import (
    MASK,
    Secrets,
    is_mask_of,
    is_masked,
    mask_of,
    mask_secrets,
    mask_url,
    names_a_secret,
    secrets_in,
    shown_url,
)

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class MaskedModel(Message):
    """A model with its secrets masked. An offline one has no endpoint."""

    spec: ModelSpec
    endpoint: Endpoint | None = None


class InlineParts(Message):
    """What one task of a benchmark has written inline, with the secrets taken out."""

    models: dict[str, MaskedModel] = Field({}, description="Judges, user and tool server, by part.")
    credential: str | None = Field(None, description="Has the secrets of its `params`.")


@dataclass(frozen=True)
class NewCredential:
    """`before` is what the model had until this change, under whichever reference."""

    reference: str
    credential: Credential
    before: Credential | None = None


def split_model(
    spec: ModelSpec, workspace: str, scope: str, stored: Credential | None, place: str
) -> tuple[MaskedModel, Credential | None]:
    """`scope` starts the credential's reference. `stored` is what the model had until now."""
    masked = spec.model_copy(update=mask_secrets(sent_in_body(spec)))
    if spec.protocol == "offline" or spec.url is None:
        unsent: dict[str, object] = {"api_key": None, "auth": None, "headers": {}, "proxy": None}
        served = _served(spec, workspace, scope, place) if spec.protocol == "function" else None
        return MaskedModel(spec=masked.model_copy(update=unsent), endpoint=served), None
    given = Credential(url=spec.url, api_key=spec.api_key, headers=spec.headers, proxy=spec.proxy)
    given.auth, given.secrets = spec.auth, secrets_in(sent_in_body(spec))
    credential = _merge(given, stored, place)
    model = spec.model or spec.name
    pool = (workspace, spec.limits.pool) if spec.limits.pool else (model, _identity(credential))
    endpoint = carry(
        masked,
        Endpoint,
        url=mask_url(credential.url),
        model=model,
        # The host is part of the reference, so a run that froze one URL never gets another's key.
        credential=scope + digest(spec.name, *_route(credential)),
        pool=digest(*pool),
        proxy=mask_url(credential.proxy) if credential.proxy else None,
        routing=routing_of(credential),
        shown_url=url_with_settings(credential),
        price=spec.price and spec.price.charged(in_batches=spec.batch),
    )
    masks = {
        "url": shown_url(credential.url),
        "proxy": endpoint.proxy,
        "api_key": MASK if credential.api_key else None,
        "auth": mask_auth(credential.auth),
        "headers": dict.fromkeys(credential.headers, MASK),
    }
    return MaskedModel(spec=masked.model_copy(update=masks), endpoint=endpoint), credential


def _served(spec: ModelSpec, workspace: str, scope: str, place: str) -> Endpoint:
    """A function's. Nothing is stored under its `credential`, which only tells whose it is."""
    assert spec.function is not None
    named = read_function(spec.function, f"{place}function")
    is_pinned = named.version is not None and not named.for_run
    function = carry(named, Function, version=named.version or "", is_pinned=is_pinned)
    own_pool = (
        digest(scope, str(function)) if named.for_run else digest(workspace, "function", named.name)
    )
    return Endpoint(
        **spec.model_dump(
            include={"protocol", "limits", "price", "capture", "transcript", "usage_paths"}
        ),
        url="",
        model=named.name,
        credential=scope,
        pool=digest(workspace, spec.limits.pool) if spec.limits.pool else own_pool,
        answer_path=spec.field,
        routing="",
        function=function,
    )


def with_new_keys(
    endpoint: Endpoint, stored: Credential | None, keys: ModelKeys, place: str
) -> Credential:
    if keys.url is not None and mask_url(keys.url) != endpoint.url:
        raise InvalidInputError(say("catalogue.another_url", url=endpoint.url), f"{place}url")
    if keys.proxy is not None and mask_url(keys.proxy) != endpoint.proxy:
        raise InvalidInputError(say("catalogue.another_proxy"), f"{place}proxy")
    stored_headers = dict.fromkeys(stored.headers, MASK) if stored else {}
    headers = stored_headers if keys.headers is None else keys.headers
    url, proxy = keys.url or endpoint.url, keys.proxy or endpoint.proxy
    given = Credential(url=url, api_key=keys.api_key, headers=headers, proxy=proxy)
    given.secrets = stored.secrets if stored else {}
    if keys.auth:
        given.auth = changed_auth(stored.auth if stored else None, keys.auth, place)
    elif stored and keys.api_key is None:
        given.auth = stored.auth
    return _merge(given, stored, place)


def unmasked_secrets(given: Secrets, earlier: Secrets, prefix: str) -> Secrets:
    """A mask stands for the stored secret of the same place."""
    masks = {place: mask for place, mask in given.items() if is_masked(mask)}
    for place, mask in masks.items():
        if place not in earlier or mask_of(earlier[place]) != mask:
            raise InvalidInputError(say("experiment.masked_key", mask=MASK), prefix + place)
    return given | {place: earlier[place] for place in masks}


def digest(*parts: str) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


def routing_of(credential: Credential) -> str:
    """A query or a header may choose the model, but a plan has them only masked."""
    given = [*URL(credential.url).query.items(), *credential.headers.items()]
    public = sorted(f"{name}={value}" for name, value in given if not names_a_secret(name))
    return digest(*public) if public else ""


def url_with_settings(credential: Credential) -> str | None:
    """None if it would show no more than a plan's URL does."""
    shown = shown_url(credential.url)
    return None if shown == mask_url(credential.url) else shown


def _identity(credential: Credential) -> str:
    url = credential.url.rstrip("/")
    key = credential.auth.model_dump_json() if credential.auth else credential.api_key
    return repr((url, key, sorted(credential.headers.items())))


def _route(credential: Credential) -> list[str]:
    """Who gets to see its secrets: the endpoint, and any proxy."""
    return [mask_url(url) for url in (credential.url, credential.proxy) if url]


def _merge(given: Credential, stored: Credential | None, place: str) -> Credential:
    """A stored secret holds only for the URL, and the proxy, that it was given for."""
    if given.auth:
        if given.api_key:
            raise InvalidInputError(say("auth.beside_key"), f"{place}auth")
        given.api_key = ""  # A stored one is not kept either.
    earlier = Credential(url=given.url, proxy=given.proxy)
    if stored and _route(given) == _route(stored):
        earlier = stored
    elif stored and stored.api_key and given.api_key in (None, MASK):
        is_same_url = mask_url(given.url) == mask_url(stored.url)
        problem = say("catalogue.proxy_changed") if is_same_url else say("catalogue.url_changed")
        raise InvalidInputError(problem, f"{place}api_key")
    url = _unmasked(given.url, earlier.url, f"{place}url")
    auth = unmask_auth(given.auth, earlier.auth, place)
    # A proxy's login is not lent for reaching a new token endpoint either.
    known_proxy = (
        earlier.proxy if token_address(auth) in (None, token_address(earlier.auth)) else None
    )
    proxy = _unmasked(given.proxy, known_proxy, f"{place}proxy") if given.proxy else None
    if given.api_key == MASK and earlier.api_key is None:
        raise InvalidInputError(say("catalogue.no_key"), f"{place}api_key")
    headers = {}
    for name, value in given.headers.items():
        if value == MASK and name not in earlier.headers:
            raise InvalidInputError(say("catalogue.no_header"), f"{place}headers.{name}")
        headers[name] = earlier.headers[name] if value == MASK else value.strip()
    api_key = earlier.api_key if given.api_key in (None, MASK) else given.api_key
    api_key = (api_key or "").strip() or None
    credential = Credential(url=url, api_key=api_key, auth=auth, headers=headers, proxy=proxy)
    credential.secrets = unmasked_secrets(given.secrets, earlier.secrets, place)
    _check_header_values(credential, place)
    check_only_bearer(credential, place)
    return credential


def _unmasked(given: str, earlier: str | None, place: str) -> str:
    url = earlier if earlier and is_mask_of(given, earlier) else given
    if MASK in url:
        raise InvalidInputError(say("catalogue.masked_url", mask=MASK), place)
    return url


def _check_header_values(credential: Credential, place: str) -> None:
    for name, value in credential.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise InvalidInputError(
                say("catalogue.not_a_header", name=repr(name[:80])), f"{place}headers"
            )
        if not value.isprintable():
            raise InvalidInputError(say("catalogue.header_is_one_line"), f"{place}headers.{name}")
    if credential.api_key and not credential.api_key.isprintable():
        raise InvalidInputError(say("catalogue.key_is_one_line"), f"{place}api_key")
