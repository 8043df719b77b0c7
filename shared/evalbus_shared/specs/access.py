"""Workspaces, their members and tokens, and the installation's administrators."""

from typing import Annotated, Literal

from pydantic import Field

from evalbus_shared.specs.base import Name, Spec, WorkspaceName

Role = Literal["viewer", "reviewer", "developer", "admin"]
Password = Annotated[str, Field(min_length=8, max_length=1000)]


class WorkspaceSpec(Spec):
    name: WorkspaceName


class MemberSpec(Spec):
    name: Name
    role: Role
    password: Password | None = Field(None, repr=False, description="Left out, it stays as it was.")


class TokenSpec(Spec):
    name: Name
    role: Role


class AdministratorSpec(Spec):
    name: Name
    password: Password = Field(repr=False)


class PasswordChange(Spec):
    current: str = Field(max_length=1000, repr=False)
    new: Password = Field(repr=False)
