"""A higher format is written only where a new feature is used, and a newer one is refused."""

import json

import pytest

from evalbus_shared.contracts.base import Message, Request
from evalbus_shared.contracts.plan import Plan
from evalbus_shared.contracts.report import Report
from evalbus_shared.errors import EvalbusError, UnavailableError
from evalbus_shared.formats import added, newest_format
from evalbus_shared.ports.documents import Record
from evalbus_shared.runtime.rpc import answering, ask
from evalbus_shared.store import storage
from evalbus_shared.store.collection import Collection, Document
from tests.support.api import Api, offline_spec
from tests.support.calling import run_echo
from tests.support.preparing import plan

SCORE = "def score(row, answer):\n    return 1"
READ_A_PLAN = """
import sys
from evalbus_shared.contracts.plan import Plan
Plan.model_validate_json(sys.argv[1])
"""


class OldPart(Message):
    name: str = ""


class NewPart(OldPart):
    tools: list[str] = added([], format=2)


class OldDocument(Document):
    parts: dict[str, list[OldPart]] = {}

    def key(self):
        return "key"


class NewDocument(OldDocument):
    parts: dict[str, list[NewPart]] = {}


def test_an_unused_addition_leaves_no_trace():
    old, new = OldDocument(parts={"a": [OldPart()]}), NewDocument(parts={"a": [NewPart()]})
    assert new.model_dump_json() == old.model_dump_json()
    assert (newest_format(OldDocument), newest_format(NewDocument)) == (1, 2)


async def test_an_older_release_refuses_a_document_and_erases_nothing(backends):
    new = Collection(backends.documents, "models", NewDocument)
    old = Collection(backends.documents, "models", OldDocument)
    await new.add(NewDocument(parts={"a": [NewPart(), NewPart(tools=["saw"])]}))
    with pytest.raises(EvalbusError, match="has format 2 and this release reads up to 1"):
        await old.update("key", lambda document: document.parts.clear())
    assert (await new.get("key")).parts["a"][1].tools == ["saw"]

    await new.update("key", lambda document: document.parts["a"].pop())
    assert (await old.get("key")).parts == {"a": [OldPart()]}


async def test_a_newer_format_is_refused_before_its_unknown_keys(backends):
    newer = plan().model_dump(mode="json") | {"format": newest_format(Plan) + 1, "budget": {"x": 1}}
    await backends.blobs.put("plan.json", json.dumps(newer).encode())
    with pytest.raises(EvalbusError, match="upgrade evalbus"):
        await storage.read(backends.blobs, "plan.json", Plan)
    await backends.documents.insert("models", [Record("key", '{"format": 3}')])
    with pytest.raises(EvalbusError, match="upgrade evalbus"):
        await Collection(backends.documents, "models", NewDocument).get("key")


def test_a_report_keeps_the_format_that_the_first_sdk_reads():
    assert newest_format(Report) == 1


def request_with(part_shape):
    class Use(Request[str]):
        part: part_shape

    return Use


async def test_a_request_that_uses_an_addition_reaches_only_a_replica_that_knows_it(backends):
    old_request, new_request = request_with(OldPart), request_with(NewPart)

    async def old_replica(request: old_request):
        return "old"

    async def new_replica(request: new_request):
        return request.part.tools[0]

    with_tools = new_request(part=NewPart(tools=["saw"]))
    async with answering(backends.bus, old_replica):
        assert await ask(backends.bus, new_request(part=NewPart())) == "old"
        with pytest.raises(UnavailableError):
            await ask(backends.bus, with_tools)
        async with answering(backends.bus, new_replica):
            assert {await ask(backends.bus, with_tools) for _ in range(20)} == {"saw"}


@pytest.mark.parametrize(
    ("keys", "task_keys", "version"),
    [
        ({}, {}, 1),
        ({"sample": 2}, {}, 2),
        ({"max_errors": 0.1}, {}, 2),
        ({}, {"fields": {"cluster": "id"}}, 2),
        ({}, {"metrics": [{"adapter": {"source": SCORE}, "better": "lower"}]}, 2),
    ],
)
async def test_release_1_reads_a_plan_unless_it_uses_a_new_key(
    embedded_platform, release_1, keys, task_keys, version
):
    async with Api(embedded_platform) as api:
        await api.upload()
        run = await api.run(offline_spec(task_keys, **keys))
    await check_format_of_plan(embedded_platform, release_1, run, version)


@pytest.mark.parametrize(
    ("keys", "version"),
    [
        ({"protocol": "tgi"}, 1),
        ({"protocol": "anthropic"}, 2),
        ({"capture": {"id": "$.id"}}, 2),
        ({"usage_paths": {"input": "$.n"}}, 2),
    ],
)
async def test_release_1_reads_a_plan_unless_its_model_is_called_in_a_new_way(
    embedded_platform, release_1, endpoint, keys, version
):
    outcome = await run_echo(embedded_platform, endpoint.model(**keys), ["q"])
    await check_format_of_plan(embedded_platform, release_1, outcome.run.id, version)


async def check_format_of_plan(platform, release_1, run, version):
    blobs = platform.backends.blobs
    [key] = [blob.key async for blob in blobs.scan(f"workspaces/default/runs/{run}/plan/")]
    text = (await blobs.get(key)).decode()
    assert json.loads(text)["format"] == version
    if version == 1:
        release_1.python("-c", READ_A_PLAN, text)
    else:
        with pytest.raises(AssertionError, match="upgrade evalbus"):
            release_1.python("-c", READ_A_PLAN, text)
