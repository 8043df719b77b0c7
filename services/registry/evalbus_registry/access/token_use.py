"""When each token was last used, and how many more requests its rate allows, across replicas."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from evalbus_registry.access.accounts import Account, scope_prefix
from evalbus_shared.domain.access import Member
from evalbus_shared.domain.base import now
from evalbus_shared.domain.errors import TooManyError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.ports.documents import Documents
from evalbus_shared.platform.store.collection import Collection, Document

_MINUTE = timedelta(minutes=1)


class Use(Document):
    """A leaky bucket that holds a minute's requests. `level` is how many it held at `time`."""

    token: str
    time: datetime
    level: float = 0

    def key(self) -> str:
        return self.token

    def count_one(self, rpm: int | None) -> None:
        time = max(now(), self.time)  # another replica's clock may be ahead
        if rpm is not None:
            level = max(0, min(self.level, rpm) - rpm * ((time - self.time) / _MINUTE))
            wait = (level + 1 - rpm) / rpm * _MINUTE
            if wait > timedelta(0):
                seconds = math.ceil(wait.total_seconds())
                raise TooManyError(say("access.too_fast", rpm=rpm, retry_after=seconds))
            self.level = level + 1
        self.time = time


class TokenUse:
    def __init__(self, documents: Documents) -> None:
        self._stored = Collection(documents, "token_use", Use)
        self._noted_at: dict[str, datetime] = {}
        # One at a time here, or each of a burst's writes would make all the others start again.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def count(self, account: Account) -> None:
        """A token with no rate costs one write a minute, and works even if that write fails."""
        key = _key(account)
        if account.rpm is not None:
            async with self._turns[key]:
                await self._write(key, account.rpm)
        elif key not in self._noted_at or now() - self._noted_at[key] >= _MINUTE:
            self._noted_at[key] = now()
            with suppress(UnavailableError):
                await self._write(key, None)

    async def shown(self, accounts: Sequence[Account]) -> list[Member]:
        """Each account as a member, with its token's last use."""
        uses = await self._stored.get_many([_key(each) for each in accounts if each.token_hash])
        times = {use.key(): use.time for use in uses}
        return [
            each.as_member().model_copy(update={"last_used_at": times.get(_key(each))})
            for each in accounts
        ]

    async def forget(self, account: Account) -> None:
        await self._stored.delete(_key(account))

    async def _write(self, key: str, rpm: int | None) -> None:
        await self._stored.update(
            key, lambda use: use.count_one(rpm), lambda: Use(token=key, time=now())
        )


def _key(account: Account) -> str:
    return f"{scope_prefix(account.workspace)}{account.token_hash}"
