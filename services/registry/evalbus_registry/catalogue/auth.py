"""A model's `auth` as it is checked, shown and stored. All of it is sealed in the credential."""

from functools import partial

from yarl import URL

from evalbus_shared.domain.endpoints import Credential
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.auth import AUTH_SECRETS, Auth, AuthKeys
from evalbus_shared.domain.specs.base import parse
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.security import addresses
from evalbus_shared.platform.security.google_keys import GoogleKey
from evalbus_shared.platform.security.masking import MASK, is_mask_of, shown_url


async def check_auth(auth: AuthKeys | None, settings: Settings, prefix: str) -> None:
    """Its address is held to the rules, and a Google key must be one that can sign."""
    if auth and auth.token_url:
        url = auth.token_url.replace(MASK, "masked")
        await addresses.check_url(url, settings, f"{prefix}auth.token_url")
    if auth and auth.google_key and auth.google_key != MASK:
        place = f"{prefix}auth.google_key"
        key = GoogleKey.read(auth.google_key, place)
        await compute(partial(key.signer, place), heavy=False)
        await addresses.check_url(key.token_uri, settings, f"{place}.token_uri")


def mask_auth(auth: Auth | None) -> Auth | None:
    if auth is None:
        return None
    masks = {key: MASK for key in AUTH_SECRETS if getattr(auth, key)}
    url = auth.token_url and shown_url(auth.token_url)
    return auth.model_copy(update={**masks, "token_url": url})


def unmask_auth(given: Auth | None, stored: Auth | None, prefix: str) -> Auth | None:
    """A mask stands for the stored secret, but only at the very address that it was given for."""
    if given is None:
        return None
    auth = given.model_copy(update={"scope": given.scope or None})
    if stored and stored.token_url and is_mask_of(auth.token_url or "", stored.token_url):
        auth.token_url = stored.token_url
    if MASK in (auth.token_url or ""):
        raise InvalidInputError(say("catalogue.masked_url", mask=MASK), f"{prefix}auth.token_url")
    for key in (key for key in AUTH_SECRETS if getattr(auth, key) == MASK):
        if not (stored and getattr(stored, key) and stored.token_url == auth.token_url):
            raise InvalidInputError(say("auth.enter_again"), f"{prefix}auth.{key}")
        setattr(auth, key, getattr(stored, key))
    return auth


def changed_auth(stored: Auth | None, keys: AuthKeys, prefix: str) -> Auth:
    """What stays is masked, so `unmask_auth` decides whether it may. Another kind keeps nothing."""
    given, shown = keys.model_dump(exclude_none=True), mask_auth(stored)
    kept = shown.model_dump(exclude_none=True) if shown else {}
    if given.keys() - kept.keys() - {"scope"}:
        kept = {}
    return parse(Auth, kept | given, f"{prefix}auth")


def token_address(auth: Auth | None) -> str | None:
    if auth and auth.google_key:
        return GoogleKey.read(auth.google_key).token_uri
    return auth.token_url if auth else None


def check_only_bearer(credential: Credential, prefix: str) -> None:
    """Nothing else may want the header that the token goes in."""
    if credential.auth is None:
        return
    for name in (name for name in credential.headers if name.lower() == "authorization"):
        raise InvalidInputError(say("auth.beside_login"), f"{prefix}headers.{name}")
    if (url := URL(credential.url)).user or url.password:
        raise InvalidInputError(say("auth.beside_login"), f"{prefix}url")
