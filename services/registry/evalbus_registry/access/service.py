"""Wires up the registry's access control."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalbus_registry.access.accounts import Accounts
from evalbus_registry.access.audit import AuditTrail
from evalbus_registry.access.expiry import drop_expired
from evalbus_registry.access.groups import Groups
from evalbus_registry.access.idempotency import IdempotencyKeys
from evalbus_registry.access.members import Administrators, Members, Tokens
from evalbus_registry.access.passwords import Passwords
from evalbus_registry.access.people import People
from evalbus_registry.access.sessions import Sessions
from evalbus_registry.access.sign_on import SignOn
from evalbus_registry.access.token_use import TokenUse
from evalbus_registry.access.workspaces import WorkspaceDeletion, Workspaces
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.background import every, in_background
from evalbus_shared.platform.runtime.rpc import answering

_TIDY_SECONDS = 3600


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    accounts = Accounts(backends.documents)
    passwords = Passwords(backends.documents, backends.settings.password_sign_in)
    people = People(backends.documents)
    groups = Groups(backends.documents)
    token_use = TokenUse(backends.documents)
    audit = AuditTrail(backends.documents)
    workspaces = Workspaces(backends.documents)
    members = [
        handlers(accounts, people, passwords, token_use)
        for handlers in (Members, Tokens, Administrators)
    ]
    sessions = Sessions(backends, people, passwords, token_use, audit)
    sign_on = SignOn(backends, people, sessions)
    deletion = WorkspaceDeletion(backends, workspaces, groups, audit)
    keys = IdempotencyKeys(backends)

    async def tidy() -> None:
        await drop_expired(sessions.stored)
        await drop_expired(passwords.attempts)
        await drop_expired(sign_on.used)
        await drop_expired(keys.used)

    async with (
        answering(backends.bus, workspaces, deletion, *members, groups, people),
        answering(backends.bus, sessions, sign_on, audit, keys),
        in_background(every(_TIDY_SECONDS, tidy)),
        in_background(every(backends.settings.lease_seconds, deletion.carry_on, deletion.begun)),
    ):
        yield
