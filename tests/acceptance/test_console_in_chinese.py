"""In Chromium: someone who reads only Chinese makes mistakes, and meets no English sentence.

All that the test itself writes is Chinese, so any English on a page is evalbus's own.
"""

import re
from dataclasses import dataclass, field

import pytest
from playwright.async_api import expect

from evalbus_shared.domain.messages import as_json, say
from tests.support.api import Api
from tests.support.console import HOME, follow, opened_chromium, press
from tests.support.fake_protocols import Fail

CHINESE = re.compile("[\u4e00-\u9fff]")
# Two words in a row. Names such as "JSON Lines" have capitals, and `score(row, answer)` a comma.
ENGLISH = re.compile(r"\b[A-Za-z]+ [a-z]{2,}\b")
# Also what is folded away or switched off, but not code, nor what is typed into a control.
ALL_WORDS = """() => [...document.querySelectorAll("title, body *")]
  .filter((element) => !element.closest("script, code, pre, textarea"))
  .flatMap((element) => [
    ...[...element.childNodes].filter((node) => node instanceof Text).map((node) => node.data),
    element.title, element.ariaLabel, element.dataset.confirm,
  ])
  .filter(Boolean)"""

ROWS = [
    {
        "input": "中国的首都是哪里？",
        "reference": "北京",
        "旧回答": "北京",
        "材料": "关于首都的一段很长的材料",
    },
    {
        "input": "长江在哪里入海？",
        "reference": "上海",
        "旧回答": "南京",
        "材料": "关于河流的一段很长的材料",
    },
]
TASK = {"name": "城市", "dataset": "城市", "metrics": ["accuracy"]}
OFFLINE = {"name": "旧版", "protocol": "offline", "field": "旧回答"}


@dataclass
class Mistake:
    """`value` is typed into the control of that `name`, after what it `needs`."""

    name: str
    value: str
    needs: dict[str, str] = field(default_factory=dict)


CUSTOM = {"protocol": "custom", "answer_path": "$.回答"}
# By page: what is filled in rightly, and then each mistake in turn.
LIBRARY = {
    "new/models": (
        {"name": "新模型", "url": "http://127.0.0.1:1/v1"},
        [
            Mistake("name", "通义"),
            Mistake("name", ".通义"),
            Mistake("url", "不是地址"),
            Mistake("limits.concurrency", "-1"),
            Mistake("limits.retries", "1.5"),
            Mistake("proxy", "不是地址"),
            Mistake("body:json", '{"问题": ', CUSTOM),
            Mistake("answer_path", "$.[", CUSTOM),
        ],
    ),
    "new/prompts": (
        {"name": "提示"},
        [
            Mistake("user", "{{ input"),
            Mistake("user", "{% 如果 %}"),
            Mistake("user", "{{ input|大写 }}"),
        ],
    ),
    "new/rubrics": (
        {"name": "标准", "criteria[0].name": "语气"},
        [Mistake("context:lines", "$.[")],
    ),
    "new/adapters": (
        {"name": "适配"},
        [Mistake("source", "def adapt_row(row:"), Mistake("source", "甲 = 1")],
    ),
    "new/webhooks": ({"name": "通知"}, [Mistake("url", "不是地址")]),
    "new/members": ({"password": "一二三四五六七八"}, [Mistake("name", ".小王")]),
}
IN_A_RUN = [
    Mistake("tasks[0].metrics[0].extract", "("),
    Mistake("gates[0].figure", "准确"),
    Mistake("gates[0].min", "90"),
    Mistake("gates[0].task", "乡村"),
    Mistake("sample", "1", {"limit": "1"}),
    Mistake("budget.cost", "5"),
    Mistake("output", "../外面"),
]


@pytest.fixture
async def api(embedded_platform, endpoint):
    endpoint.script = lambda call: Fail(400, "内容过长") if "长江" in call.prompt else "北京"
    async with Api(embedded_platform) as api:
        await api.upload("城市", ROWS)
        from_the_hub = say("preset.can_change", repo="某人/城市", commit="1234")
        await api.ok("PUT", "datasets/城市", {"notes": [as_json(from_the_hub)]})
        await api.ok("POST", "models", endpoint.model("通义"))
        yield api


async def english_on(page):
    return [text.strip() for text in await page.evaluate(ALL_WORDS) if ENGLISH.search(text)]


def named(page, name):
    return page.locator(f'[name="{name}"]:enabled:not([type=hidden])')


async def enter(page, values):
    """Returns what the controls held before."""
    await page.evaluate("document.querySelectorAll('details').forEach((box) => box.open = true)")
    before = {}
    for name, value in values.items():
        control = named(page, name)
        before[name] = await control.input_value()
        is_menu = await control.evaluate("(control) => control.matches('select')")
        await (control.select_option if is_menu else control.fill)(value)
    return dict(reversed(before.items()))


async def send(page):
    """Returns once the form is back with its error."""
    await page.evaluate("document.querySelector('.banner.problem')?.remove()")
    await page.locator("form[method=post] button.primary").last.click()
    await expect(page.locator(".banner.problem")).to_be_visible()


async def make(page, mistake):
    """It must be told in Chinese at its control, and by that control's label above the form."""
    before = await enter(page, mistake.needs | {mistake.name: mistake.value})
    await send(page)
    control = named(page, mistake.name)
    await expect(control).to_be_focused()
    await expect(control).to_have_accessible_description(CHINESE)
    label = await control.evaluate("(control) => control.labels[0].textContent")
    banner = await page.locator(".banner.problem").inner_text()
    assert banner.startswith(label) and "`" not in banner and mistake.name not in banner
    assert await english_on(page) == []
    await enter(page, before)


async def test_a_walk_with_mistakes_meets_no_english_sentence(embedded_platform, api):
    async with opened_chromium() as chromium:
        page = await chromium.page(embedded_platform, locale="zh-CN")
        await sign_in_at_the_third_try(page, embedded_platform.admin_token)
        await fill_the_library(page)
        await upload_bad_files(page)
        await start_a_run(page)
        await read_runs(page, api)

        await page.goto(f"{HOME}/new/prompts")
        await press(page, "English")
        await expect(page.get_by_role("heading", name="Add a prompt")).to_be_visible()
        assert "Add a prompt" in await english_on(page), "English would have been found"


async def sign_in_at_the_third_try(page, token):
    await enter(page, {"name": "小王", "password": "不是密码"})
    await send(page)
    assert await english_on(page) == []
    await follow(page, "用令牌登录")
    await enter(page, {"token": "不是令牌"})
    await send(page)
    assert await english_on(page) == []
    await enter(page, {"token": token})
    async with page.expect_navigation():
        await press(page, "登录")


async def fill_the_library(page):
    for path, (rightly, mistakes) in LIBRARY.items():
        await page.goto(f"{HOME}/{path}")
        await enter(page, rightly)
        for mistake in mistakes:
            await make(page, mistake)


async def upload_bad_files(page):
    await page.goto(f"{HOME}/new/datasets")
    for name, content, encoding, blamed in [
        ("坏.jsonl", '{"input": 北京}', "", "files"),
        ("坏.csv", "甲,乙\n1,2,3", "", "files"),
        ("坏.xlsx", "不是表格", "", "files"),
        ("好.csv", "甲,乙\n1,2", "国标", "encoding"),
    ]:
        await enter(page, {"name": "新数据", "encoding": encoding})
        file = {"name": name, "mimeType": "text/plain", "buffer": content.encode()}
        await named(page, "files").set_input_files(file)
        await press(page, "上传")
        await expect(named(page, blamed)).to_have_accessible_error_message(CHINESE)
        assert await english_on(page) == []


async def start_a_run(page):
    await page.goto(f"{HOME}/new/runs")
    await enter(page, {"name": "试跑", "tasks[0].name": "城市"})
    await press(page, "+ 添加指标")
    await expect(named(page, "tasks[0].metrics[0].name")).to_be_visible()
    await enter(page, {})
    await press(page, "+ 添加门禁")
    await enter(page, {"gates[0].figure": "accuracy.accuracy", "gates[0].min": "0.9"})
    for mistake in IN_A_RUN:
        await make(page, mistake)
    await enter(page, {"seed": "1", "max_errors": "0.1"})
    await press(page, "预估")
    await expect(page.locator(".result")).to_be_visible()
    assert await english_on(page) == []


async def read_runs(page, api):
    gates = [{"figure": "accuracy.accuracy", "min": 0.9}]
    spec = {"name": "试跑", "models": ["通义", OFFLINE], "tasks": [TASK], "gates": gates}
    failed = await api.run(spec | {"max_errors": 0.1, "seed": 1}, until="failed")
    paused = await api.run(spec | {"budget": {"calls": 1}}, until="paused")
    unanswered = OFFLINE | {"field": "新回答"}
    refused = await api.run(spec | {"models": [unanswered]}, until="failed")
    for path, words in {
        f"runs/{failed}": "评测失败：通义",
        f"runs/{failed}/report": "这超过了",
        f"runs/{failed}/samples?open=0-城市": "内容过长",
        f"runs/{failed}/rescore": "重新评分",
        f"runs/{failed}/compare?other={refused}": "还没有报告",
        f"runs/{paused}": "预算（1 次调用）已用完",
        f"runs/{paused}/report": "预算在所有样本评分完成之前就已用完",  # a gate's reason
        f"runs/{paused}/resume": "继续",
        f"runs/{refused}": "“回答列”",
        f"runs/{refused}/report": "还没有报告",
        "datasets/城市/rows": "可能变化",
        "runs": "试跑",
        "runs?limit=很多": "请填写整数",
        "runs?label=夜间": "键=值",
        "history?last=0": "不能小于 1",
        "runs/没有": "不存在",
        "没有": "没有这个页面",
    }.items():
        await page.goto(f"{HOME}/{path}")
        await expect(page.locator("body")).to_contain_text(words)
        assert await english_on(page) == [], path
