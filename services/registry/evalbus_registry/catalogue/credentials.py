"""Encrypted credentials. A plan holds only a reference, so a key can be rotated mid-run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from evalbus_registry.catalogue.secrets import SplitModel, digest
from evalbus_shared.contracts.plan import Credential, Endpoint, GetCredential
from evalbus_shared.errors import ConflictError, NotFoundError
from evalbus_shared.messages import say
from evalbus_shared.ports.backends import Backends
from evalbus_shared.ports.documents import Selection
from evalbus_shared.security import crypto
from evalbus_shared.store.collection import Collection, Document

log = structlog.get_logger()


class SealedCredential(Document):
    reference: str
    token: str

    def key(self) -> str:
        return self.reference


def scope_of(workspace: str, kind: str, name: str) -> str:
    """The start of the references of one model's, benchmark's or run's credentials."""
    return f"{workspace}/{kind}/{digest(name)}/"


class Credentials:
    def __init__(self, backends: Backends) -> None:
        self._settings = backends.settings
        self._sealed = Collection(backends.documents, "credentials", SealedCredential)

    async def hand_out(self, request: GetCredential) -> str:
        sealed = await self._sealed.get(request.reference)
        if sealed is None:
            raise NotFoundError(say("catalogue.key_deleted"))
        return sealed.token

    async def behind(self, endpoint: Endpoint | None) -> Credential | None:
        """None too when it can no longer be decrypted, so that it can be entered again."""
        sealed = endpoint and await self._sealed.get(endpoint.credential)
        if not sealed:
            return None
        try:
            return Credential.model_validate_json(crypto.unseal(self._settings, sealed.token))
        except ConflictError:
            return None

    async def keep(self, *models: SplitModel) -> None:
        for model in models:
            if model.kept.endpoint and model.credential:
                await self.put(model.kept.endpoint.credential, model.credential)

    @asynccontextmanager
    async def kept_if_saved(self, *models: SplitModel) -> AsyncIterator[None]:
        """Around a save that may be refused, and must then leave every stored key as it was.

        A new reference is filled first, so that what is saved never names a missing one.
        """
        for model in models:
            if model.kept.endpoint and model.credential:
                await self._sealed.add(self._seal(model.kept.endpoint.credential, model.credential))
        yield
        await self.keep(*models)

    async def forget(self, scope: str) -> None:
        await self._sealed.delete_prefix(scope)

    async def reseal_all(self) -> None:
        def reseal(sealed: SealedCredential) -> None:
            sealed.token = crypto.reseal(self._settings, sealed.token)

        async for sealed in self._sealed.scan(Selection()):
            try:
                await self._sealed.update(sealed.reference, reseal)
            except (ConflictError, NotFoundError) as error:
                log.warning("credential left as it is", key=sealed.reference, cause=str(error))
        log.info("credentials are encrypted under the present key")

    async def put(self, reference: str, credential: Credential) -> None:
        new = self._seal(reference, credential)

        def set_token(sealed: SealedCredential) -> None:
            sealed.token = new.token

        await self._sealed.update(reference, set_token, missing=lambda: new)

    def _seal(self, reference: str, credential: Credential) -> SealedCredential:
        token = crypto.seal(self._settings, credential.model_dump_json())
        return SealedCredential(reference=reference, token=token)
