"""Idempotency keys, kept here because the gateway keeps no state."""

from datetime import timedelta

from evalbus_registry.access.expiry import Expiring
from evalbus_shared.domain.access import Claim, ClaimRequest, SettleRequest
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.security.crypto import seal, unseal
from evalbus_shared.platform.store.collection import Collection
from evalbus_shared.platform.store.ownership import workspace_tag

REPLY_LIFETIME = timedelta(hours=24)


class UsedKey(Expiring):
    """Under way until it has a reply. The reply is encrypted, since it may show a new token."""

    id: str
    fingerprint: str = ""
    holder: str = ""
    sealed_reply: str | None = None
    workspace: str = ""

    def key(self) -> str:
        return self.id

    def tags(self) -> tuple[str, ...]:
        return (workspace_tag(self.workspace),) if self.workspace else ()


class IdempotencyKeys:
    def __init__(self, backends: Backends) -> None:
        self.used = Collection(backends.documents, "idempotency_keys", UsedKey)
        self._settings = backends.settings

    async def claim(self, request: ClaimRequest) -> Claim:
        def take(used: UsedKey) -> Claim:
            if used.is_expired:
                used.fingerprint, used.holder = request.fingerprint, request.holder
                used.sealed_reply, used.workspace = None, request.workspace
            if used.fingerprint != request.fingerprint:
                raise InvalidInputError(say("access.key_reused"), "Idempotency-Key")
            if used.sealed_reply is not None:
                return Claim(state="done", reply=unseal(self._settings, used.sealed_reply))
            if used.holder != request.holder:
                return Claim(state="busy")
            used.expires_at = now() + timedelta(seconds=self._settings.lease_seconds)
            return Claim(state="granted")

        return await self.used.update(
            request.key, take, lambda: UsedKey(id=request.key, expires_at=now())
        )

    async def settle(self, request: SettleRequest) -> None:
        def finish(used: UsedKey) -> None:
            if used.holder != request.holder:
                return
            if request.reply is None:
                used.expires_at = now()
            else:
                used.sealed_reply = seal(self._settings, request.reply)
                used.expires_at = now() + REPLY_LIFETIME

        await self.used.update(request.key, finish)
