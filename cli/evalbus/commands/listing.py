"""How the commands on a server reach it, and print what it replies."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from evalbus.commands.terminal import echo, echo_json, echo_table, echo_yaml

if TYPE_CHECKING:
    from pydantic import BaseModel

    from evalbus.sdk.client import Client


def server() -> "Client":
    from evalbus.sdk.client import Client

    return Client()


def show_one(item: "BaseModel", as_json: bool) -> None:
    if as_json:
        return echo_json(item)
    content = item.model_dump(mode="json", exclude_none=True)
    filled = {key: value for key, value in content.items() if value not in ("", [], {})}
    return echo_yaml(filled)


def show_many(items: Iterable["BaseModel"], as_json: bool, *fields: str) -> None:
    if as_json:
        return echo_json(list(items))
    dumps = (item.model_dump(mode="json", include=set(fields)) for item in items)
    headers = [field.replace("_", " ").capitalize() for field in fields]
    return echo_table(headers, ([dump.get(field) for field in fields] for dump in dumps))


def show_deleted(name: str, as_json: bool) -> None:
    if as_json:
        return echo_json({"deleted": name})
    return echo(f"Deleted {name}.")
