"""Prints all that programs may depend on, for whichever evalbus is imported."""

import asyncio
import inspect
import json
import pkgutil
import tempfile
from contextlib import suppress
from importlib import import_module
from typing import get_args

import httpx
from pydantic import TypeAdapter
from typer.main import get_command

import evalbus
from evalbus.commands.app import app
from evalbus.configuration import read_settings
from evalbus.launcher import launched
from evalbus_shared import contracts
from evalbus_shared.contracts import steps
from evalbus_shared.contracts.base import Request
from evalbus_shared.ports.memory_bus import MemoryBus


async def served():
    """The API's documents, and the subjects that the services answer on."""
    subjects, responding = [], MemoryBus.responding

    def listening(bus, subject, responder):
        subjects.append(subject)
        return responding(bus, subject, responder)

    MemoryBus.responding = listening
    with tempfile.TemporaryDirectory() as folder:
        async with (
            launched(read_settings(data=folder, port=0)) as platform,
            httpx.AsyncClient(base_url=platform.url, trust_env=False) as client,
        ):
            return {
                "openapi": (await client.get("/openapi.json")).json(),
                "asyncapi": (await client.get("/asyncapi.json")).json(),
                "subjects": subjects,
            }


def messages():
    found = {"QueuedStep": {"request": steps.QueuedStep.model_json_schema(), "reply": {}}}
    for module in pkgutil.iter_modules(contracts.__path__, f"{contracts.__name__}."):
        for name, shape in vars(import_module(module.name)).items():
            with suppress(TypeError):  # not a class
                if issubclass(shape, Request) and "[" not in name and not shape.__parameters__:
                    request = shape.model_json_schema()
                    del request["properties"]["expects"]
                    reply = TypeAdapter(get_args(shape.model_fields["expects"].annotation)[0])
                    found[name] = {"request": request, "reply": reply.json_schema()}
    return found


def parameters(function):
    return [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]


def names_in(thing, prefix):
    """Each public name with its parameters, or with None if it is not called."""
    for name in (name for name in dir(thing) if not name.startswith("_")):
        value = getattr(thing, name)
        is_called = inspect.isroutine(value) or value is evalbus.Client
        yield f"{prefix}.{name}", parameters(value) if is_called else None
        if type(value).__module__.startswith("evalbus.sdk"):
            yield from names_in(value, f"{prefix}.{name}")


def sdk():
    with evalbus.Client("http://127.0.0.1") as client:
        parts = {"evalbus": evalbus, "client": client, "review": client.runs.review("id")}
        return {name: each for key, part in parts.items() for name, each in names_in(part, key)}


def commands(command, name):
    yield name, [{"names": each.opts, "required": each.required} for each in command.params]
    for inner_name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {inner_name}")


if __name__ == "__main__":
    surface = {
        **asyncio.run(served()),
        "messages": messages(),
        "queues": steps.QUEUES,
        "sdk": sdk(),
        "commands": dict(commands(get_command(app), "evalbus")),
        "settings": type(read_settings()).model_json_schema(),
    }
    print(json.dumps(surface))
