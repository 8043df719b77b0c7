"""Commands for workspaces, their members, tokens and groups."""

import sys
from typing import Annotated, Literal

import typer

from evalbus.commands.catalogue import named_group
from evalbus.commands.common import Json, group, server, show_deleted, show_many, show_one

Role = Annotated[Literal["sender", "viewer", "reviewer", "developer", "admin"], typer.Option()]
Replace = Annotated[bool, typer.Option("--replace", help="Change one that exists.")]

members = named_group("members", "Manage who signs in to the workspace.")
groups = named_group("groups", "Give roles to the groups of single sign-on.")
tokens = group("Make and revoke tokens.")
workspaces = group("Make, list and delete workspaces.")

GROUPS = {"members": members, "groups": groups, "tokens": tokens, "workspaces": workspaces}


@members.command("create")
def create_member(
    name: str,
    role: Role,
    replace: Replace = False,
    keep_password: Annotated[
        bool, typer.Option("--keep-password", help="With --replace: change only the role.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add a member. The password is asked for or piped in, to stay out of the shell's history."""
    if keep_password and not replace:
        raise typer.BadParameter("it needs --replace", param_hint="--keep-password")
    with server() as client:
        spec = {"name": name, "role": role}
        if not keep_password and (password := _asked_password(is_optional=replace)):
            spec["password"] = password
        member = client.members.update(name, spec) if replace else client.members.create(spec)
    show_one(member, as_json)


def _asked_password(is_optional: bool) -> str:
    if not sys.stdin.isatty():  # A prompt would read the terminal, and ignore the pipe.
        return _piped_password(is_optional)
    question = "New password (Enter keeps the present one)" if is_optional else "Password"
    default = "" if is_optional else None
    return str(typer.prompt(question, default, show_default=False, hide_input=True, err=True))


def _piped_password(is_optional: bool) -> str:
    line = sys.stdin.readline()
    password = line.rstrip("\r\n")
    if not line or not (password or is_optional):
        raise typer.BadParameter("standard input has no password")
    return password


@groups.command("create")
def create_group(name: str, role: Role, replace: Replace = False, as_json: Json = False) -> None:
    """Give a role to everyone in a group of the identity provider."""
    spec = {"name": name, "role": role}
    with server() as client:
        show_one(
            client.groups.update(name, spec) if replace else client.groups.create(spec), as_json
        )


@tokens.command("create")
def create_token(
    name: str,
    role: Role,
    expires_at: Annotated[str | None, typer.Option(help="A date or a time, in UTC.")] = None,
    rpm: Annotated[int | None, typer.Option(help="Most requests a minute.")] = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Make a token, which is shown only this once. --replace keeps it, and sets its limits anew."""
    with server() as client:
        if replace:
            spec = {"role": role, "expires_at": expires_at, "rpm": rpm}
            show_one(client.tokens.update(name, spec), as_json)
        else:
            show_one(client.tokens.create(name, role, expires_at=expires_at, rpm=rpm), as_json)


@tokens.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List the tokens, by name."""
    with server() as client:
        columns = ("name", "role", "created_at", "last_used_at", "expires_at", "rpm")
        show_many(client.tokens.list(), as_json, *columns)


@tokens.command()
def revoke(name: str, as_json: Json = False) -> None:
    """Revoke a token."""
    with server() as client:
        client.tokens.revoke(name)
    show_deleted(name, as_json)


@workspaces.command("create")
def create_workspace(name: str, as_json: Json = False) -> None:
    """Make a workspace."""
    with server() as client:
        show_one(client.workspaces.create(name), as_json)


@workspaces.command("list")
def list_workspaces(as_json: Json = False) -> None:
    """List the workspaces that the token can see."""
    with server() as client:
        show_many(client.workspaces.list(), as_json, "name")


@workspaces.command("delete")
def delete_workspace(
    name: str,
    confirm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its name again. Otherwise it is asked for.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Delete a workspace with all that it stored. This cannot be undone."""
    with server() as client:
        if confirm is None:
            client.workspaces.get(name)
            question = f"This erases all that {name} has stored. Type its name to go on"
            confirm = str(typer.prompt(question, err=True))
        client.workspaces.delete(name, confirm=confirm)
    show_deleted(name, as_json)
