"""Who may do what, who did what, and which requests were already carried out.

In these requests, a `workspace` of None means the installation, whose members are administrators.
"""

from datetime import datetime
from operator import not_
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, JsonValue

from evalbus_shared.domain.base import Message, Page, Paged, Request, now
from evalbus_shared.domain.kinds import Kind
from evalbus_shared.domain.specs.access import AdministratorSpec, MemberSpec, Rank, Role, TokenSpec
from evalbus_shared.domain.specs.base import WorkspaceName

DEFAULT_WORKSPACE = "default"
FIRST_ADMINISTRATOR = "admin"

RANKS: tuple[Rank, ...] = get_args(Rank)


class Caller(Message):
    name: str
    workspace: str | None = Field(description="Null for an administrator of the installation.")
    role: Rank
    single_sign_on: bool = Field(False, exclude_if=not_)
    roles: dict[str, Role] = Field(
        {},
        exclude_if=not_,
        description="By single sign-on: the role in each workspace of the person's.",
    )

    def within(self, workspace: str) -> Self:
        """Someone with several workspaces, as the member that they are of this one."""
        if workspace not in self.roles:
            return self
        return self.model_copy(update={"workspace": workspace, "role": self.roles[workspace]})

    def belongs_to(self, workspace: str | None) -> bool:
        return workspace is None or self.workspace in (None, workspace)

    def may(self, least: Rank, workspace: str | None = None) -> bool:
        """Whether the caller has at least that role, in the workspace if one is named."""
        if least == "sender" != self.role:
            least = "developer"  # Sending adds data, which viewers and reviewers may not.
        return self.belongs_to(workspace) and RANKS.index(self.role) >= RANKS.index(least)


class Workspace(Message):
    name: str


class Member(Message):
    name: str
    role: Rank
    signs_in_by: Literal["password", "token"] | None = Field(
        description="Null for single sign-on, and until a member is given a password."
    )
    created_at: datetime
    groups: list[str] = Field(
        [], exclude_if=not_, description="By single sign-on: what gives the role."
    )
    expires_at: datetime | None = Field(
        None, exclude_if=not_, description="When the token stops working."
    )
    rpm: int | None = Field(None, exclude_if=not_, description="The token's requests a minute.")
    last_used_at: datetime | None = Field(
        None, exclude_if=not_, description="Of a token, to a minute."
    )


class NewToken(Member):
    token: str = Field(repr=False, description="Shown only this once.")


MEMBERS = Kind(
    "member",
    MemberSpec,
    Member,
    writer="admin",
    columns=("role", "signs_in_by", "groups"),
    summaries={
        "create": "Add a member who signs in to the console with a password.",
        "page": "List the members, with tokens and the people who have come in by single sign-on.",
        "update": "Change a member's role or password. A new password ends their sessions.",
        "delete": "Remove a member, with their token and sessions.",
    },
)
TOKENS = Kind(
    "token",
    TokenSpec,
    Member,
    created=NewToken,
    reader="admin",
    writer="admin",
    summaries={
        "create": "Add a member that signs in by token. The reply shows the token this once.",
        "page": "List the members that sign in by token.",
        "get": "Get a token's role, limits and last use.",
        "update": "Replace a token's role, expiry and rate. The token itself stays.",
        "delete": "Revoke a token at once, and remove its member.",
    },
)
ADMINISTRATORS = Kind(
    "administrator",
    AdministratorSpec,
    Member,
    reader="administrator",
    writer="administrator",
    summaries={
        "create": "Add an administrator of the whole installation.",
        "page": "List the administrators, besides the holder of the admin token.",
        "update": "Give an administrator a new password. This ends their sessions.",
        "delete": "Remove an administrator.",
    },
)


class Session(Message):
    token: str = Field(repr=False)
    caller: Caller
    expires_at: datetime


class Change(Message):
    """Only roles and limits are given with their values, since others may be secret."""

    key: str
    before: JsonValue = None
    after: JsonValue = None


class AuditEntry(Message):
    time: datetime = Field(default_factory=now)
    actor: str
    action: str = Field(description="The operation's id, such as create_model.")
    target: str = Field(description="What it was done to, such as models/qwen.")
    changes: list[Change] = []


class Authenticate(Request[Caller]):
    """Takes the admin token, a member's token or a session's.

    Unless it only checks on a request that is under way, it counts against the token's rate.
    """

    token: str = Field(repr=False)
    is_recheck: bool = False


def _in_lower_case(typed: object) -> object:
    """No workspace has a capital, and a phone's keyboard starts with one."""
    return typed.strip().lower() if isinstance(typed, str) else typed


class SignInWithPassword(Request[Session]):
    """An administrator may name any workspace."""

    workspace: Annotated[WorkspaceName, BeforeValidator(_in_lower_case)] = DEFAULT_WORKSPACE
    name: str
    password: str = Field(repr=False)


class SignInWithToken(Request[Session]):
    """The session ends when the token is revoked."""

    token: str = Field(repr=False)


class SignOut(Request[None]):
    token: str = Field(repr=False)


class EndSessions(Request[None]):
    workspace: str | None
    name: str


class ChangePassword(Request[None]):
    """Ends all of the caller's sessions."""

    caller: Caller
    current: str = Field(repr=False)
    new: str = Field(repr=False)


class CreateWorkspace(Request[Workspace]):
    name: str


class GetWorkspace(Request[Workspace]):
    name: str


class DeleteWorkspace(Request[None]):
    """By the reply it is closed to everyone. What it stored is erased in the background."""

    name: str


class ListWorkspaces(Paged, Request[Page[Workspace]]): ...


class RecordChange(Request[None]):
    workspace: str | None
    entry: AuditEntry


class ListAudit(Paged, Request[Page[AuditEntry]]):
    """Newest first."""

    workspace: str | None


class Claim(Message):
    """`granted`: carry the request out. `busy`: its twin is under way. `done`: `reply` was sent."""

    state: Literal["granted", "busy", "done"]
    reply: str = Field("", repr=False)


class ClaimRequest(Request[Claim]):
    """Claims an idempotency key for `holder`, who keeps it by claiming again within the lease.

    Bad input if the key was used with another fingerprint.
    """

    key: str
    fingerprint: str
    holder: str
    workspace: str = Field("", description="Whose data the reply holds, if anyone's.")


class SettleRequest(Request[None]):
    """Keeps the reply for repeats. Without one the request failed, and the key is free again."""

    key: str
    holder: str
    reply: str | None = Field(repr=False)
