"""Declares a plain kind, and uses it in every way. It must come before the services' imports."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field

from evalbus_shared.domain.catalogue import KINDS
from evalbus_shared.domain.kinds import Kind
from evalbus_shared.domain.messages import entries
from evalbus_shared.domain.specs.base import Description, Name, Spec


class AlarmSpec(Spec):
    name: Name
    description: Description = ""
    dataset: Name
    every: int = Field(60, ge=1)
    level: Literal["low", "high"] = "low"
    is_on: bool = True
    script: str | None = Field(None, max_length=10_000)
    labels: dict[str, str] = Field(default_factory=dict)
    figures: list[str] = Field(default_factory=list)


ALARMS = Kind(
    "alarm",
    AlarmSpec,
    AlarmSpec,
    columns=("dataset", "every"),
    uses=lambda spec: [("dataset", spec.dataset)],
)
KINDS.append(ALARMS)
entries("catalogue").update(
    alarm={"en": "alarm", "zh": "警报"},
    title_alarms={"en": "Alarms", "zh": "警报"},
    about_alarms={"en": "They watch a dataset.", "zh": "监视数据集。"},
)


def through_the_sdk(client):
    from evalbus import ConflictError, InvalidInputError, NotFoundError

    client.datasets.create({"name": "traces"})
    with pytest.raises(InvalidInputError, match=r"dataset: .*'trace'.*'traces'"):
        client.alarms.create({"name": "a", "dataset": "trace"})
    assert client.alarms.create({"name": "a", "dataset": "traces"}).every == 60
    with pytest.raises(ConflictError, match="alarm"):
        client.alarms.create({"name": "a", "dataset": "traces"})
    client.alarms.update("a", {"dataset": "traces", "every": 5})
    assert [(each.name, each.every) for each in client.alarms.list()] == [("a", 5)]
    client.alarms.delete("a")
    with pytest.raises(NotFoundError, match="alarm"):
        client.alarms.get("a")
    trail = [(each.action, [change.key for change in each.changes]) for each in client.audit()]
    assert trail[:3] == [("delete_alarm", []), ("update_alarm", ["every"]), ("create_alarm", [])]


def through_the_commands(folder):
    from typer.testing import CliRunner

    from evalbus.commands.app import app

    def command(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    file = f"{folder}/alarm.yaml"
    Path(file).write_text("{name: nightly, dataset: traces, every: 7}")
    assert json.loads(command("alarms", "create", file, "--json"))["every"] == 7
    assert command("alarms", "list").split()[-3:] == ["nightly", "traces", "7"]


async def through_the_console(server, client):
    from tests.support.console import Visitor, elements

    async with Visitor(server) as visitor:
        await visitor.sign_in(server.admin_token)
        listed = await visitor.get("alarms")
        assert all(words in listed.text for words in ("They watch a dataset.", "nightly", ">7<"))
        form = await visitor.get("new/alarms")
        controls = {each.get("name") for each in elements(form, "input", "select", "textarea")}
        typed = {"name": "b", "dataset": "traces", "every": "3", "level:loose": "high"}
        typed |= {"is_on": "false", "script": "x = 1", "figures:loose": '["accuracy"]'}
        assert typed.keys() <= controls
        typed |= {"labels[0].key": "team", "labels[0].value:loose": "search"}
        assert (await visitor.send_form("new/alarms", typed)).status_code == 200
        assert client.alarms.get("b") == AlarmSpec(
            name="b",
            dataset="traces",
            every=3,
            level="high",
            is_on=False,
            script="x = 1",
            labels={"team": "search"},
            figures=["accuracy"],
        )
        assert "/alarms/nightly" in (await visitor.send_form("datasets/traces/delete")).text
        await visitor.send_form("alarms/b/delete")
        assert [each.name for each in client.alarms.list()] == ["nightly"]


def main(folder):
    from evalbus import Client
    from evalbus.embedded import serving_in_thread
    from evalbus.sdk.catalogue import Entries

    def with_alarms(client, *arguments, start=Client.__init__):
        """The one line that a kind has in the client."""
        start(client, *arguments)
        client.alarms = Entries(client._http, client._route, ALARMS)

    Client.__init__ = with_alarms
    with serving_in_thread(f"{folder}/store") as server:
        os.environ.update(EVALBUS_URL=server.url, EVALBUS_TOKEN=server.admin_token)
        with Client() as client:
            through_the_sdk(client)
            through_the_commands(folder)
            asyncio.run(through_the_console(server, client))


if __name__ == "__main__":
    main(sys.argv[1])
