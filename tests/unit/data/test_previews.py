import pytest

from evalbus_scorer.prepare.previews import dry_run, preview_prompt
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.previews import PreviewPrompt
from evalbus_shared.platform.ports.bus import MAX_MESSAGE_BYTES
from tests.support.preparing import judge, live, offline, plan, task

ROWS = [{"input": "x" * 39, "reference": "a", "answer": "b"}] * 10


async def test_a_prompt_is_previewed_on_any_row_of_any_file(bench):
    files = [await bench.upload(ROWS), await bench.upload("问题,city\nx,y\n在哪,杭州", "a.csv")]
    request = PreviewPrompt(prompt={"user": "{{ input }}: {{ city }}"}, files=files, row=11)
    preview = await preview_prompt(bench.blobs, request)
    assert (preview.messages[0].content, preview.rows) == ("在哪: 杭州", 12)
    assert {"input", "city"} < set(preview.variables)
    with pytest.raises(InvalidInputError, match="has 12 rows"):
        await preview_prompt(bench.blobs, request.model_copy(update={"row": 12}))


async def test_a_dry_run_shows_the_first_request_and_the_cost_and_stores_nothing(bench):
    model = live(params={"max_tokens": 50}, price={"input": 1000, "output": 2000})
    planned = plan(task(await bench.upload(ROWS)), models=[model, offline()], repeats=3)
    result = await dry_run(bench.blobs, planned)
    [request] = result.requests
    assert request.url == "http://127.0.0.1:9/v1/chat/completions"
    assert request.body["messages"] == [{"role": "user", "content": "x" * 39}]
    assert vars(result.total) == {
        "calls": 30,
        "input_tokens": 300,
        "output_tokens": 1500,
        "cost": 3.3,
    }
    assert "secret" not in result.model_dump_json()
    assert [blob async for blob in bench.blobs.scan("workspaces/")] == []


@pytest.mark.parametrize(("mode", "calls"), [("score", 3 * 10), ("compare", 3 * 2 * 10)])
async def test_the_judges_calls_are_counted_but_not_for_rule_rows(bench, mode, calls):
    rows = [*ROWS, ROWS[0] | {"check_type": "单选项", "check": "A"}]
    judged = task(await bench.upload(rows), metrics=["hybrid"], judge=judge(mode))
    result = await dry_run(bench.blobs, plan(judged, models=[live("a"), live("b"), offline()]))
    assert [(each.judge, each.calls) for each in result.estimates] == [
        (False, 11),
        (False, 11),
        (True, calls),
    ]
    assert result.total.cost is None


async def test_a_dry_run_refuses_what_a_run_would(bench):
    with pytest.raises(InvalidInputError, match="line 11: the row has no reference"):
        await dry_run(bench.blobs, plan(task(await bench.upload([*ROWS, {"input": "q"}]))))


async def test_a_dry_run_of_long_prompts_fits_in_one_reply(bench):
    file = await bench.upload([{"input": "杭" * 500_000, "reference": "a"}])
    result = await dry_run(bench.blobs, plan(task(file), models=[live(str(n)) for n in range(50)]))
    assert result.requests
    assert len(result.model_dump_json().encode()) < MAX_MESSAGE_BYTES
