"""Encrypted credentials. A plan holds only a reference, so a key can be rotated mid-run."""

import structlog

from evalbus_registry.catalogue.secrets import SplitModel, digest
from evalbus_shared.contracts.plan import Credential, Endpoint, GetCredential
from evalbus_shared.errors import ConflictError, NotFoundError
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
            raise NotFoundError("the model has been deleted, and its key with it")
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
        token = crypto.seal(self._settings, credential.model_dump_json())

        def set_token(sealed: SealedCredential) -> None:
            sealed.token = token

        new = SealedCredential(reference=reference, token=token)
        await self._sealed.update(reference, set_token, missing=lambda: new)
