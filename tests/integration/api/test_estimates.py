"""What the form for a run refuses or warns of before any call, and at which of its fields."""

import json
from html import unescape

import pytest

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.views.figure_names import full_name
from tests.support.api import ROWS, Api, offline_spec
from tests.support.console import Visitor, elements
from tests.support.conversations import with_environment

TASK = "tasks[0]"
FORM = {"models[0].registered": "m", f"{TASK}.dataset": "sums"}
FORM |= {f"{TASK}.metrics[0].name": "accuracy"}
GATE = {"gates[0].figure": "accuracy", "gates[0].min": "0.3"}


@pytest.fixture
async def api(embedded_platform, endpoint):
    endpoint.script = lambda call: "2"
    async with Api(embedded_platform) as api:
        await api.upload(rows=[row | {"category": "easy", "doc_ids": ["d1"]} for row in ROWS])
        await api.ok("POST", "models", endpoint.model("m", capture={"contexts": "$.id"}))
        yield api


@pytest.fixture
async def send(api):
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)

        async def send(fields, intent="estimate"):
            return await visitor.send_form("new/runs", FORM | fields | {"_intent": intent})

        send.visitor = visitor
        yield send


def inside(owner, keys):
    return {f"{owner}.{key}": text for key, text in keys.items()}


def judge(number, **keys):
    return inside(f"{TASK}.judges[{number}]", {"model:json": '"m"', **keys})


async def test_each_mistake_marks_its_own_field(send, endpoint, tool_server):
    mcp = with_environment(tool_server, "look")["mcp"]
    environment = {f"{TASK}.environment:part": "true"}
    claims = {"method": "claims", "context:lines": "passages"}
    twice = {"params[0].key": "seed", "params[0].value:loose": "1", "params[1].key": "seed"}
    mistakes = [
        ({f"{TASK}.prompt.user": "{{ question }}"}, f"{TASK}.prompt.user", "question"),
        ({"prompt.system": "{{ persona }}"}, "prompt.system", "persona"),
        (judge(0, **claims) | judge(1), f"{TASK}.judges[0].context:lines", "passages"),
        (judge(0) | judge(1, **claims), f"{TASK}.judges[1].context:lines", "passages"),
        (judge(0, method="compare"), f"{TASK}.judges[0].method", "two"),
        ({f"{TASK}.fields.turns:loose": "later"}, f"{TASK}.fields.turns:loose", "later"),
        ({f"{TASK}.fields.id:loose": "key"}, f"{TASK}.fields.id:loose", "key"),
        (inside(TASK, twice), f"{TASK}.params[1].key", "seed"),
        (environment, f"{TASK}.environment.mcp", "MCP"),
        (
            environment | inside(f"{TASK}.environment", {"mcp": mcp, "verify": "garde"}),
            f"{TASK}.environment.verify",
            "did you mean 'grade'",
        ),
        (GATE | {"gates[0].category": "eazy"}, "gates[0].category", "did you mean 'easy'"),
        (
            GATE | {f"{TASK}.metrics[1].name": "number"} | {"gates[0].figure": "acuracy"},
            "gates[0].figure",
            "did you mean",
        ),
    ]

    for fields, blamed, words in mistakes:
        page = await send(fields)
        marked = {tag["name"] for tag in elements(page) if "aria-invalid" in tag}
        assert (page.status_code, marked) == (422, {blamed})
        assert words in unescape(page.text.partition("banner bad problem")[2].partition("</p>")[0])
    assert not endpoint.calls and not tool_server.uses


async def test_a_mistake_of_a_whole_row_marks_none_of_its_fields(send):
    page = await send({f"{TASK}.metrics[1].name": "accuracy"})

    assert page.status_code == 422 and page.text.count("row faulty") == 1
    assert not [tag for tag in elements(page) if "aria-invalid" in tag]


async def test_two_parameters_of_one_name_are_refused_on_any_form(send, endpoint):
    rows = {f"params[{n}].{key}": "seed" for n in (0, 1) for key in ("key", "value:loose")}

    page = await send.visitor.send_form("new/models", {"name": "n", "url": endpoint.url(), **rows})

    assert [tag["name"] for tag in elements(page) if "aria-invalid" in tag] == ["params[1].key"]


async def test_commas_part_a_sweeps_values_but_not_a_prompt(send, api):
    rows = {"params.temperature": "0, 0.7", "model": "x，y", "prompt.system": "Be kind, and brief"}
    fields = {}
    for number, (key, values) in enumerate(rows.items()):
        fields |= inside(f"models[0].vary[{number}]", {"key": key, "value:lines": values})

    run = (await send(fields, "")).url.path.rpartition("/")[2]

    assert (await api.ok("GET", f"runs/{run}/spec"))["models"][0]["vary"] == {
        "params.temperature": [0, 0.7],
        "model": ["x", "y"],
        "prompt.system": ["Be kind, and brief"],
    }


async def test_an_estimate_warns_of_the_month_a_silent_tool_server_and_unseen_material(
    send, api, endpoint
):
    await api.ok("PUT", "spending/cap", {"calls": 5})
    assert "this month" not in (await send({})).text
    await api.run(offline_spec(models=["m"]))
    assert "about 3 calls, and the workspace has 2 left this month" in (await send({})).text

    page = await send({f"{TASK}.environment.mcp": endpoint.url() + "/no-tools"})
    assert page.status_code == 200 and "did not list its tools" in page.text

    page = await send(judge(0, **{"rubric:json": json.dumps("faithfulness")}))
    assert "a rubric with captured.contexts under" in page.text


async def test_a_figure_can_be_named_as_the_pages_say_it(send, api):
    stop = {"stop.figure": "准确率", "stop.width": "0.1"}
    run = (await send(GATE | stop, "")).url.path.rpartition("/")[2]
    await api.follow({"id": run, "status": "queued"})

    spec = await api.ok("GET", f"runs/{run}/spec")
    assert spec["gates"][0]["figure"] == spec["stop"]["figure"] == "accuracy.accuracy"
    [point] = await api.every_item("history", figure="Accuracy")
    assert point["figure"] == "accuracy.accuracy"

    await api.upload("log", [ROWS[0] | {"answer": "2", "time": "2026-01-01"}])
    monitor = {"dataset": "log", "metrics": ["accuracy"], "figures": ["accuracy"], "paused": True}
    benchmark = {"tasks": offline_spec()["tasks"], "primary": "accuracy"}
    for method, path in [("POST", ""), ("PUT", "/it")]:
        await api.ok(method, f"monitors{path}", {"name": "it", **monitor})
        await api.ok(method, f"benchmarks{path}", {"name": "it", **benchmark})
        assert (await api.ok("GET", "monitors/it"))["figures"] == ["accuracy.accuracy"]
        assert (await api.ok("GET", "benchmarks/it"))["primary"] == "accuracy.accuracy"


def test_words_that_two_figures_share_name_neither():
    with pytest.raises(InvalidInputError, match=r"write top\.top_k or top_k\.top_k"):
        full_name("top_k", ["top.top_k", "top_k.top_k"], "figure")
