"""Uploads, versions, rows and previews."""

import asyncio
import tempfile

import pytest

from evalbus_shared.domain.messages import as_json, say
from evalbus_shared.platform.store.storage import workspace_prefix
from tests.support.api import DEFAULT, ROWS, json_lines, problem_of

LIMIT = 100_000
PATH = "datasets/sums/files/rows.jsonl"

limited = pytest.mark.parametrize("setting_overrides", [{"max_upload_bytes": LIMIT}])


async def assert_nothing_is_kept(api):
    assert await api.every_item("datasets") == []
    blobs = api.platform.backends.blobs
    assert [blob.key async for blob in blobs.scan(workspace_prefix("default"))] == []


async def test_each_change_makes_a_version_and_old_ones_stay(api_on_both):
    api = api_on_both
    await api.upload(rows=ROWS[:1])
    await api.upload(rows=ROWS[1:], file="更多.jsonl")
    latest = await api.ok("DELETE", PATH)

    assert (latest["version"], latest["rows"]) == (3, 2)
    versions = await api.every_item("datasets/sums/versions", limit=2)
    assert [(each["version"], each["rows"]) for each in versions] == [(3, 2), (2, 3), (1, 1)]
    assert problem_of(await api.get(PATH)) == (404, "file")
    assert (await api.get(PATH, params={"version": 1})).content == json_lines(ROWS[:1])
    download = await api.get("datasets/sums/files/更多.jsonl")
    assert download.headers["Content-Disposition"].endswith("''%E6%9B%B4%E5%A4%9A.jsonl")


async def test_rows_are_paged_across_stored_pages_and_files(api):
    rows = [{"input": f"{number} {'x' * 500}"} for number in range(3000)]
    await api.upload(rows=rows[:2900], file="a.jsonl")
    await api.upload(rows=rows[2900:], file="b.jsonl")

    listed = await api.every_item("datasets/sums/rows", limit=333)
    assert [row["cells"] for row in listed] == rows
    assert (listed[2900]["file"], listed[2900]["line"]) == ("b.jsonl", 1)
    assert len(await api.every_item("datasets/sums/rows", file="b.jsonl")) == 100


async def test_a_bad_file_is_refused_with_its_line_and_leaves_nothing(api_on_both):
    response = await api_on_both.put(PATH, content=json_lines(ROWS) + b'{"input": \n')
    assert problem_of(response)[0] == 422
    assert "line 4" in response.text
    await assert_nothing_is_kept(api_on_both)


async def test_an_upload_that_breaks_off_leaves_nothing(api, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    async def wait_for_spools(count):
        while len(list(tmp_path.glob("evalbus-upload-*"))) != count:
            await asyncio.sleep(0.01)

    async with api.raw_request(f"PUT {DEFAULT}/{PATH}", "Content-Length: 9999") as (_, writer):
        writer.write(json_lines(ROWS))
        await wait_for_spools(1)
    await wait_for_spools(0)
    await assert_nothing_is_kept(api)


@limited
async def test_an_upload_past_the_limit_is_refused_before_it_ends(api):
    line = f"PUT {DEFAULT}/{PATH}"
    async with api.raw_request(line, f"Content-Length: {LIMIT + 1}") as (reader, _):
        assert b" 413 " in await reader.readline()
    async with api.raw_request(line, "Transfer-Encoding: chunked") as (reader, writer):
        writer.write(b"%x\r\n%s\r\n" % (LIMIT + 1, b"\n" * (LIMIT + 1)))
        assert b" 413 " in await reader.readline()
    await assert_nothing_is_kept(api)


@limited
async def test_an_upload_of_exactly_the_limit_is_taken(api):
    dataset = await api.ok("PUT", PATH, content=json_lines(ROWS).ljust(LIMIT))
    assert dataset["files"][0]["size"] == LIMIT


async def test_a_prompt_is_previewed_on_a_real_row(api):
    await api.upload()
    await api.ok("POST", "prompts", {"name": "p", "system": "Be brief.", "user": "{{ input }}?"})

    async def preview(prompt):
        return await api.post(
            "prompts/preview", json={"prompt": prompt, "dataset": "sums", "row": 1}
        )

    async def contents(prompt):
        return [message["content"] for message in (await preview(prompt)).json()["messages"]]

    assert await contents({"name": "p"}) == ["Be brief.", "2+2?"]
    assert await contents("Solve {{ input }}") == ["Solve 2+2"]
    assert problem_of(await preview("{{ absent }}"))[0] == 422
    assert problem_of(await preview({"name": "absent"})) == (404, "prompt.name")


async def test_a_rubric_is_previewed_with_or_without_a_row(api):
    await api.upload()
    rubric = {"name": "tone", "context": ["old"], "criteria": [{"name": "polite"}]}
    await api.ok("POST", "rubrics", rubric)

    async def preview(**body):
        return str(await api.ok("POST", "rubrics/preview", body))

    on_a_row = await preview(rubric="tone", dataset="sums", row=2, answer="Six, my friend.")
    assert all(part in on_a_row for part in ("polite", "3+3", "Six, my friend."))
    assert "[old]" in await preview(rubric="tone")
    assert "[other answer]" in await preview(rubric="correctness", mode="compare")


async def test_a_note_of_evalbus_keeps_its_code_until_it_is_edited(api):
    note = say("preset.can_change", repo="a/b", commit="1234")
    await api.upload()
    await api.ok("PUT", "datasets/sums", {"notes": ["mine", as_json(note)]})
    shown = await api.ok("GET", "datasets/sums")
    coded = {"code": "preset.can_change", "values": {"repo": "a/b", "commit": "1234"}}
    assert (shown["notes"], shown["codes"]) == (["mine", note], {"notes": [None, coded]})

    moved = await api.ok("PUT", "datasets/sums", shown | {"notes": [note]})
    assert moved["codes"] == {"notes": [coded]}
    assert "codes" not in await api.ok(
        "PUT", "datasets/sums", moved | {"notes": [f"{note} Or not."]}
    )
    broken = as_json(note) | {"values": {"repo": {}}}
    refused = await api.put("datasets/sums", json={"notes": [broken]})
    assert problem_of(refused) == (422, "notes[0].values")
