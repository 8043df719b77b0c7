"""Encrypted credentials. A plan holds only a reference, so a key can be rotated mid-run."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import structlog

from evalbus_registry.catalogue.revoking import revoked
from evalbus_registry.catalogue.secrets import NewCredential, digest
from evalbus_shared.domain.endpoints import Credential, Endpoint, GetCredential
from evalbus_shared.domain.errors import ConflictError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection
from evalbus_shared.platform.security import crypto
from evalbus_shared.platform.security.masking import Secrets
from evalbus_shared.platform.store.collection import Collection, Document

log = structlog.get_logger()


class SealedCredential(Document):
    reference: str
    token: str

    def key(self) -> str:
        return self.reference


def scope_of(workspace: str, kind: str, name: str) -> str:
    """The start of the references of one model's, benchmark's or run's credentials."""
    return f"{workspace}/{kind}/{digest(name)}/"


def benchmark_task_scope(workspace: str, benchmark: str, task: str) -> str:
    return f"{scope_of(workspace, 'benchmark', benchmark)}{digest(task)}/"


def params_reference(scope: str) -> str:
    """Of the secrets in the `params` of the task that has this scope."""
    return f"{scope}params/secrets"


def vary_reference(scope: str, variant: str) -> str:
    """Of the secrets that `vary` gives to one variant, in the run that has this scope."""
    return f"{scope}vary/{digest(variant)}"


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
        return await self.get(endpoint.credential) if endpoint else None

    async def get(self, reference: str) -> Credential | None:
        """None too when it can no longer be decrypted, so that it can be entered again."""
        if sealed := await self._sealed.get(reference):
            with suppress(ConflictError):
                return self._unseal(sealed)
        return None

    async def are_under_another_key(self) -> bool:
        """True if there are some, and none can be decrypted."""
        has_some = False
        async for sealed in self._sealed.scan(Selection()):
            has_some = True
            with suppress(ConflictError):
                self._unseal(sealed)
                return False
        return has_some

    async def secrets_of(self, *references: str | None) -> Secrets:
        """Those of `params` and `body`. A later credential's replace an earlier one's."""
        secrets: Secrets = {}
        for reference in filter(None, references):
            if credential := await self.get(reference):
                secrets |= credential.secrets
        return secrets

    async def store(self, *credentials: NewCredential) -> None:
        for new in credentials:
            await self.put(new.reference, new.credential)

    @asynccontextmanager
    async def stored_if_saved(self, *credentials: NewCredential) -> AsyncIterator[None]:
        """Around a save that may be refused, and must then leave every stored key as it was.

        A new reference is filled first, so that what is saved never names a missing one.
        """
        for new in credentials:
            await self.add(new.reference, new.credential)
        yield
        for new in credentials:
            if new.before and new.credential.url:
                revoke = partial(revoked, before=new.before, after=new.credential)
                await self.change_earlier(new.reference, revoke)
        await self.store(*credentials)

    async def change(self, reference: str, changed: Callable[[Credential], Credential]) -> None:
        """One that is missing, or cannot be decrypted, is left as it is."""

        def change(sealed: SealedCredential) -> None:
            if (new := changed(self._unseal(sealed))) != self._unseal(sealed):
                sealed.token = self._seal(reference, new).token

        with suppress(ConflictError, NotFoundError):
            await self._sealed.update(reference, change)

    async def change_earlier(
        self, reference: str, changed: Callable[[Credential], Credential]
    ) -> None:
        """Those that the same model had for its other URLs and proxies. For a scope, all."""
        scope = reference.rpartition("/")[0]
        async for sealed in self._sealed.scan(Selection(f"{scope}/")):
            if sealed.reference != reference and sealed.reference.rpartition("/")[0] == scope:
                await self.change(sealed.reference, changed)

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

    async def add(self, reference: str, credential: Credential) -> None:
        """Unless the reference has one."""
        await self._sealed.add(self._seal(reference, credential))

    async def put(self, reference: str, credential: Credential) -> None:
        new = self._seal(reference, credential)

        def set_token(sealed: SealedCredential) -> None:
            sealed.token = new.token

        await self._sealed.update(reference, set_token, missing=lambda: new)

    def _unseal(self, sealed: SealedCredential) -> Credential:
        return Credential.model_validate_json(crypto.unseal(self._settings, sealed.token))

    def _seal(self, reference: str, credential: Credential) -> SealedCredential:
        token = crypto.seal(self._settings, credential.model_dump_json())
        return SealedCredential(reference=reference, token=token)
