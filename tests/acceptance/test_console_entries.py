"""In Chromium: every key of a registered thing has a control, and the menu fits a laptop."""

import re
from typing import get_args

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from evalbus_shared.domain.catalogue import KINDS
from evalbus_shared.domain.specs.access import MemberSpec, TokenSpec
from evalbus_shared.domain.specs.protocols import PROTOCOLS
from evalbus_shared.domain.specs.tasks import Fields
from evalbus_shared.domain.specs.webhooks import WebhookSpec
from tests.support.api import PASSWORD, ROWS
from tests.support.console import HOME, control, fill, follow, opened_chromium, press

SPECS = {kind.plural: kind.spec for kind in KINDS}
SPECS |= {"webhooks": WebhookSpec, "members": MemberSpec, "tokens": TokenSpec}
# One control, or the task editor, stands for all that is under these.
WHOLES = {"answers", "function", "notes", "tasks", "metrics", "judge", "judges"}
# What the server refuses in a registered thing, and what only names another one.
NOT_SET = re.compile(r"vary|(adapter\.)?file|(prompt|adapter)\.(name|description)")
CONTROLS = """() => [...document.querySelectorAll("main :is(input, select, textarea):enabled")]
    .filter((each) => each.type !== "hidden").map((each) => [each.localName, each.name])"""
MORE_COLUMNS = dict.fromkeys(["system", "category", "cluster", "check"], "a")
MORE_COLUMNS |= {"time": "2026-01-01T00:00:00Z", "check_type": "", "images": [], "turns": ["Hi"]}
MORE_COLUMNS |= {"tools": [{"name": "add"}], "messages": [{"role": "assistant", "content": "2"}]}
ADAPTER = {"source": "def adapt_answer(answer, row):\n    return answer"}


@pytest.fixture
async def page(embedded_platform):
    async with opened_chromium() as chromium:
        laptop = {"width": 1280, "height": 720}
        yield await chromium.as_administrator(embedded_platform, viewport=laptop)


def shapes_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [shape for part in get_args(annotation) for shape in shapes_in(part)]


def keys_of(shape):
    """The place of each key that holds no other, without the numbers of rows."""
    for name, field in shape.model_fields.items():
        inner = [] if name in WHOLES else shapes_in(field.annotation)
        yield from [f"{name}.{key}" for each in inner for key in keys_of(each)] or [name]


def is_written(value, key):
    first, _, rest = key.partition(".")
    if isinstance(value, list):
        return any(is_written(row, key) for row in value)
    if not isinstance(value, dict) or first not in value:
        return False
    return not rest or is_written(value[first], rest)


def models(endpoint, issuer):
    price = {"input": 2, "output": 8, "cached_input": 0.2, "cache_write": 2.5, "batch": 0.4}
    counts = {name: f"$.n.{name}" for name in ("input", "output", "cached_input", "cache_write")}
    limits = {"concurrency": 3, "rpm": 60, "tpm": 900, "timeout": 1.5, "retries": 1, "pool": "p"}
    return [
        endpoint.model("batched", description="d", kind="external", batch=True, price=price)
        | {"model": "m-1", "auth": issuer.client(), "limits": limits, "usage_paths": counts}
        | {"prompt": {"system": "Be brief.", "user": "{{ input }}?"}, "adapter": ADAPTER},
        endpoint.model("traced", "gemini", auth=issuer.google(), stream=True, traces="spans")
        | {"params": {"stop": ["\n"], "user": "7"}, "capture": {"contexts": "$.docs"}},
        endpoint.model("app", "custom", api_key="k", headers={"X-Token": "t"}, transcript="$.m")
        | {"proxy": endpoint.url().removesuffix("/v1"), "price": price},
        {"name": "own", "function": "agent@2", "field": "reply", "limits": {"retries": 2}}
        | {"usage_paths": counts, "price": price},
        {"name": "logged", "protocol": "offline", "answers": {"dataset": "sums"}, "field": "old"}
        | {"price": price, "adapter": ADAPTER, "capture": {"contexts": "$.new"}},
    ]


def entries(endpoint, issuer):
    """Between them, they use every key."""
    rubric = {"language": "zh", "persona": "p", "task": "t", "strategy": "s", "context": ["old"]}
    rubric |= {"include_question": False, "include_reference": True, "scale": [0, 10]}
    criteria = [{"name": "a", "guide": "g"}, {"name": "b"}]
    task = {"name": "t", "dataset": "sums", "metrics": ["accuracy"]}
    columns = {name: name for name in Fields.model_fields}
    monitor = {"dataset": "sums", "every": "2h", "since": "1d", "delay": "5m", "silence": "1h"}
    monitor |= {"paused": True, "sample": 5, "field": "new", "where": {"old": ["2", "5"]}}
    monitor |= {"metrics": ["f1"], "figures": ["f1.f1"], "max_errors": 0.2, "fields": columns}
    judge = {"model": "app", "rubric": "all"}
    monitor |= {"judge": judge, "judges": [judge | {"label": "again"}]}
    monitor |= {"budget": {"calls": 9, "tokens": 900, "cost": 0.5}}
    monitor |= {"adapter": {"source": "def adapt_row(row):\n    return row"}}
    recorded = {"name": "chats", "dataset": "sums", "transcript": "messages", "metrics": ["f1"]}
    recorded["fields"] = {"turns": columns.pop("turns")}
    hook = {"url": endpoint.url(), "types": ["monitor.alerted"]}
    named = {"name": "all", "description": "d"}
    return {
        "datasets": [named | {"name": "spans", "notes": ["One.", "Two."], "days": 9}],
        "models": models(endpoint, issuer),
        "prompts": [named | {"system": "s", "user": "{{ input }}"}],
        "rubrics": [
            named | rubric | {"criteria": criteria},
            {"name": "topic", "criteria": criteria, "classifies": True},
        ],
        "adapters": [named | ADAPTER],
        "benchmarks": [named | {"tasks": [task], "primary": "accuracy.accuracy"}],
        "monitors": [named | monitor, recorded],
        "webhooks": [named | hook | {"proxy": endpoint.url().removesuffix("/v1")}],
        "members": [{"name": "ann", "role": "reviewer", "password": PASSWORD}],
        "tokens": [{"name": "ci", "role": "sender", "expires_at": "2999-01-01", "rpm": 6}],
    }


async def without_a_control(page, keys):
    """A box of JSON is none, but for a request's body, which is JSON."""
    names = [
        re.sub(r"\[\d*\]", "", name).partition(":")[0]
        for tag, name in await page.evaluate(CONTROLS)
        if name == "body:json" or not (tag == "textarea" and name.endswith((":json", ":loose")))
    ]
    places = [name.replace("judges.", "judge.") for name in names] + names
    return [key for key in keys if not any(f"{place}.".startswith(f"{key}.") for place in places)]


async def test_every_key_of_every_registered_thing_has_a_control_and_outlives_a_save(
    api, page, endpoint, issuer
):
    await api.upload(rows=[row | MORE_COLUMNS for row in ROWS])
    written = entries(endpoint, issuer)
    assert written.keys() == SPECS.keys()

    for kind, specs in written.items():
        keys = [key for key in keys_of(SPECS[kind]) if not NOT_SET.fullmatch(key)]
        assert [key for key in keys if not is_written(specs, key)] == [], kind
        for spec in specs:
            await api.ok("POST", kind, spec)
            before = await api.every_item(kind)
            await page.goto(f"{HOME}/{kind}/{spec['name']}")
            used = [key for key in keys if is_written(spec, key)]
            assert await without_a_control(page, used) == [], spec["name"]
            async with page.expect_navigation():
                await press(page, "Save")
            after = await api.every_item(kind)
            assert [each | {"status": 0} for each in after] == [e | {"status": 0} for e in before]

    await page.goto(f"{HOME}/new/models")
    offered = control(page, "Protocol").locator("option")
    values = await offered.evaluate_all("all => all.map((option) => option.value)")
    assert values == [*PROTOCOLS, "offline", "function"]


async def test_the_menu_fits_a_laptop_and_a_name_of_dots_is_refused_at_its_box(api, page):
    menu = page.get_by_role("complementary")
    for each in await menu.locator("a, button").filter(visible=True).all():
        await expect(each).to_be_in_viewport(ratio=1)
    await expect(menu.get_by_role("link", name="Audit trail")).to_have_count(0)
    await follow(menu, "Settings")
    await follow(page.get_by_role("navigation", name="Settings"), "Audit trail")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Audit trail")

    await page.goto(f"{HOME}/new/datasets")
    await fill(page, {"Name": ".."})
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"input\n1\n"}
    await control(page, "Files").set_input_files(file)
    await press(page, "Upload")
    await expect(control(page, "Name")).to_have_accessible_error_message(re.compile("no dot"))
    assert await api.every_item("datasets") == []
