"""A dataset's traces and status, in the console and on the command line."""

import asyncio
import re
import time

from typer.testing import CliRunner

from evalbus.commands.app import app
from tests.support.console import Visitor, elements
from tests.support.sending import conversation, rows_of, send, settled, span, trace_id

MARKUP = "<script>alert(1)</script>"


def without_content(number):
    return [span(number, 1, 0, time.time(), 1, {"gen_ai.operation.name": "chat"})]


def questions(page):
    return [int(number) for number in re.findall(r">question (\d+)<", page.text)]


async def test_the_console_shows_dialogues_newest_first_and_what_to_mend(api):
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        page = await visitor.send_form("new/datasets/traces", {"name": "live", "days": "7"})
        assert f"OTEL_EXPORTER_OTLP_ENDPOINT={api.base_url}datasets/live/otlp\n" in page.text

        start = time.time() - 100
        spans = [one for n in range(1, 23) for one in conversation(n, start=start + n)]
        await send(api, spans + conversation(30, MARKUP) + without_content(31))
        assert (await settled(api))["days"] == 7
        page = await visitor.get("datasets/live/traces")
        assert questions(page) == list(range(22, 4, -1))
        assert "Calls look_up" in page.text and "SPAN_ONLY" in page.text
        assert MARKUP not in page.text and "&lt;script&gt;alert(1)" in page.text
        assert elements(page, "article")
        assert questions(await visitor.get("datasets/live/traces?cursor=4")) == [4, 3, 2, 1]
        assert "rejected or had no content" in (await visitor.get("datasets/live/rows")).text
        in_chinese = await visitor.get("datasets/live/traces", headers={"Accept-Language": "zh"})
        assert "has no text" not in in_chinese.text and "没有文本" in in_chinese.text

        assert questions(await visitor.get(f"datasets/live/traces?id={trace_id(3)}")) == [3]
        offline = {"name": "production", "protocol": "offline", "field": "answer"}
        task = {"name": "t", "dataset": "live", "metrics": [{"name": "regex", "pattern": "a"}]}
        run = await api.run({"models": [offline], "tasks": [task], "max_errors": 1})
        page = await visitor.send_form(f"datasets/live/traces/{trace_id(3)}/delete")
        assert "keep their copies" in page.text and run in page.text
        assert trace_id(3) not in [row["id"] for row in await rows_of(api)]
        assert "was deleted" in (await visitor.get(f"datasets/live/traces?id={trace_id(3)}")).text


async def test_the_command_line_says_how_to_mend_and_deletes_by_id(api):
    async def command(*words):
        environment = {"EVALBUS_URL": api.platform.url, "EVALBUS_TOKEN": api.platform.admin_token}
        done = await asyncio.to_thread(CliRunner().invoke, app, words, env=environment)
        assert done.exit_code == 0, done.output
        return done.output

    await send(api, conversation(1) + without_content(2))
    await settled(api)
    status = await command("datasets", "status", "live")
    assert "Rows: 2." in status and "SPAN_ONLY" in status and trace_id(2) in status
    assert "answer: answer 1" in await command("datasets", "trace", "live", trace_id(1))
    task = {"name": "t", "dataset": "live", "metrics": [{"name": "contains", "values": ["?"]}]}
    run = await api.run({"models": [{"name": "live", "protocol": "offline"}], "tasks": [task]})
    said = await command("datasets", "edit", "live", "--id", trace_id(1), "--drop")
    assert "keep their copies" in said and run in said
    assert [row["id"] for row in await rows_of(api)] == [trace_id(2)]
    said = await command("datasets", "add", "regress", "--from-run", run)
    assert said == "1 added, 1 erased trace left out. regress@1 has 1 row.\n"
