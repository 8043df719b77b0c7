"""What a run's progress says, in the API, on the command line and on its page."""

import asyncio

from evalbus.commands.following import _doing
from tests.support.calling import echo_and_judge, held_until, questions, submit_echo, until
from tests.support.console import Visitor
from tests.support.evals import finish_eval, sdk
from tests.support.workers import marked, serving


async def page_of(platform, run, language="en"):
    async with Visitor(platform) as visitor:
        await visitor.sign_in(platform.admin_token)
        return (await visitor.get(f"runs/{run.id}", headers={"Accept-Language": language})).text


async def test_a_cancelled_run_counts_the_answers_that_it_keeps(embedded_platform, endpoint):
    runs, quick = sdk(embedded_platform).runs, set(questions(14))
    endpoint.script = held_until(lambda call: call.prompt in quick)
    model = endpoint.model(limits={"concurrency": 1})
    run = await submit_echo(embedded_platform, model, questions(40))
    await until(lambda: len(endpoint.calls) == 15)

    await runs.cancel(run)

    async with asyncio.timeout(30):  # Its worker's next heartbeat has the last of them.
        while (await runs.get(run.id)).progress[0].done != 14:
            await asyncio.sleep(0.05)
    assert "14 / 40" in await page_of(embedded_platform, run)
    quick.update(questions(40))
    await runs.resume(run)
    ended = (await finish_eval(embedded_platform, run.id)).run
    assert [stage.done for stage in ended.progress] == [40, 40]
    assert len(endpoint.calls) == 41  # Only the one in flight was sent again.


async def test_a_function_is_not_called_a_judge_and_its_worker_is_seen_to_be_awaited(
    embedded_platform, endpoint
):
    endpoint.script = echo_and_judge
    runs = sdk(embedded_platform).runs
    task = {"name": "t", "rows": [{"input": "q"}], "metrics": [{"function": "size"}]}
    run = await runs.create({"models": [endpoint.model()], "tasks": [task]})
    assert "Waiting for one of your workers" in await page_of(embedded_platform, run)
    assert "正在等待你的 worker" in await page_of(embedded_platform, run, "zh")

    async with serving(embedded_platform, marked(lambda row, answer: len(answer), "size")):
        called = (await runs.wait(run)).progress[-1]
        assert (called.scored_by, _doing(called)) == (["function"], "Scored by functions")
        page = await page_of(embedded_platform, run)
        assert 'aria-label="Your functions"' in page and "Waiting for" not in page
        task["judge"] = {"model": endpoint.model("judge")}
        both = await runs.wait(await runs.create({"models": [endpoint.model()], "tasks": [task]}))
    assert 'aria-label="Judge + Your functions"' in await page_of(embedded_platform, both)
