"""Single sign-on: the two halves of a sign-in, the groups that give roles, and the people."""

from datetime import datetime
from typing import ClassVar

from pydantic import Field

from evalbus_shared.domain.access import Session
from evalbus_shared.domain.base import Message, Page, Paged, Request
from evalbus_shared.domain.kinds import Kind
from evalbus_shared.domain.specs.access import GroupSpec, Role

SIGN_ON_SECONDS = 600


class SignOnStart(Message):
    """The browser goes to `url`, and keeps `ticket` until it comes back with `state`."""

    url: str
    state: str
    ticket: str = Field(repr=False)


class SignOnEnd(Message):
    session: Session
    destination: str


class StartSignOn(Request[SignOnStart]):
    """`destination` is the page that the person wanted."""

    redirect_uri: str
    destination: str


class FinishSignOn(Request[SignOnEnd]):
    timeout: ClassVar[float] = 45

    ticket: str = Field(repr=False)
    state: str
    code: str = Field(repr=False)


class Group(Message):
    name: str
    role: Role


GROUPS = Kind(
    "group",
    GroupSpec,
    Group,
    reader="admin",
    writer="admin",
    columns=("role",),
    summaries={
        "create": "Give a role to everyone in a group who comes in by single sign-on.",
        "page": "List the groups that have a role here.",
        "update": "Change a group's role. It holds from its people's next request.",
        "delete": "Take a group's role away.",
    },
)


class Person(Message):
    """Someone who has come in by single sign-on. Their issuer and subject say who they are."""

    name: str
    issuer: str
    subject: str
    groups: list[str] = Field(description="As the provider gave them at the last sign-in.")
    is_administrator: bool
    signed_in_at: datetime


class ListPeople(Paged, Request[Page[Person]]): ...


class DeletePerson(Request[None]):
    name: str
    actor: str
