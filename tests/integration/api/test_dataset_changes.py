"""Changing rows, their ids through versions, differences, and rows taken from a run."""

import asyncio
import json
from datetime import timedelta
from random import Random

import pytest

from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.versions import DatasetVersions
from evalbus_registry.deletion import Deletion
from evalbus_registry.runs.store import RunStore
from evalbus_shared.platform.store.storage import workspace_prefix
from tests.support.api import ROWS, bearer, offline_spec, problem_of
from tests.support.console import Visitor

BARE = [{key: cell for key, cell in row.items() if key != "id"} for row in ROWS]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("evalbus_scorer.datasets.ingest.PAGE_ROWS", 4)


async def change(api, dataset="sums", **changes):
    return await api.ok("POST", f"datasets/{dataset}/changes", changes)


async def rows_of(api, dataset="sums", **query):
    rows = await api.every_item(f"datasets/{dataset}/rows", **query)
    return [(row["id"], row["cells"]) for row in rows]


async def blob_keys(api):
    blobs = api.platform.backends.blobs
    return {blob.key async for blob in blobs.scan(workspace_prefix("default"))}


async def test_any_changes_keep_each_id_and_diff_gives_them_back(api):
    random, expected = Random(1), {str(n + 1): {"input": f"q{n}"} for n in range(14)}
    await api.upload(rows=expected.values())
    given = len(expected)
    for version in range(2, 14):
        ids = random.sample(list(expected), 4)
        drop, edits = ids[: random.randrange(3)], {id: {"round": version} for id in ids[2:]}
        add = [{"input": f"new {version}.{n}"} for n in range(random.randrange(3))]
        changed = await change(api, add=add, set=edits, drop=drop)

        added = {str(given + n): row for n, row in enumerate(add, start=1)}
        given += len(add)
        kept = {id: row | edits.get(id, {}) for id, row in expected.items() if id not in drop}
        expected = kept | added
        assert (changed["version"], changed["ids"]) == (version, list(added))
        assert await rows_of(api) == list(expected.items())
        found = await api.every_item("datasets/sums/diff", before=version - 1, limit=3)
        assert {each["id"]: (each["change"], each["after"]) for each in found} == {
            **dict.fromkeys(drop, ("dropped", None)),
            **{id: ("changed", expected[id]) for id in edits},
            **{id: ("added", row) for id, row in added.items()},
        }


async def test_an_edit_writes_one_page_and_shared_pages_go_with_the_dataset(api_on_both):
    api, rows = api_on_both, [{"id": f"q{n}", "input": "?"} for n in range(20)]
    await api.upload(rows=rows)
    before = await blob_keys(api)
    await change(api, set={"q9": {"Input": "!", "big": 2**70}})
    assert len(await blob_keys(api) - before) == 1

    backends = api.platform.backends
    await Deletion(backends, Catalogue(backends), RunStore(backends)).expire_orphans(timedelta(0))
    download = await api.get("datasets/sums/files/rows.jsonl")
    rows[9] |= {"input": "!", "big": 2**70}
    assert list(map(json.loads, download.text.splitlines())) == rows
    assert problem_of(await api.post("datasets/sums/files/rows.jsonl/reread")) == (422, "file")
    await api.ok("DELETE", "datasets/sums")
    assert await blob_keys(api) == set()


async def test_ids_outlast_changes_to_other_files(api):
    await api.upload(rows=BARE, file="a.jsonl")
    await api.upload(rows=BARE[:2], file="b.jsonl")
    await api.upload(rows=BARE[:2], file="a.jsonl")
    assert [id for id, _ in await rows_of(api)] == ["1", "2", "4", "5"]
    await api.upload(rows=BARE * 2, file="a.jsonl")
    assert [id for id, _ in await rows_of(api)] == [*map(str, range(6, 12)), "4", "5"]
    await api.ok("DELETE", "datasets/sums/files/a.jsonl")
    assert [id for id, _ in await rows_of(api)] == ["4", "5"]


async def test_a_given_id_is_no_other_rows_and_other_columns_get_their_own_file(api):
    await api.upload(rows=[{"id": n, "question": "?", "answer": "!"} for n in (3, 4.0)])
    changed = await change(api, add=[{"question": "a"}, {"input": "b", "reference": "c"}])
    assert changed["ids"] == ["5", "6"]
    assert [(file["name"], file["rows"]) for file in changed["files"]] == [
        ("rows.jsonl", 3),
        ("added.jsonl", 1),
    ]


async def test_a_change_that_cannot_be_made_whole_makes_nothing(api):
    await api.upload()
    await api.upload(rows=[ROWS[0], ROWS[0] | {"id": 7}, ROWS[0] | {"id": 7}], file="more.jsonl")
    refused = [
        ({}, "add"),
        ({"add": [{}]}, "add[0]"),
        ({"add": [{"id": 2}]}, "add[0]"),
        ({"add": [{"id": "x"}, {"id": "x"}]}, "add[1]"),
        ({"add": [{"x" * 201: 1}]}, "add[0]"),
        ({"drop": ["2", "9"]}, "drop[1]"),
        ({"drop": ["1"]}, "drop[0]"),
        ({"drop": ["7"], "file": "more.jsonl"}, "drop[0]"),
        ({"drop": ["2"], "file": "none.jsonl"}, "file"),
        ({"drop": ["2"], "set": {"2": {"a": 1}}}, "drop"),
        ({"drop": ["3"], "set": {"2": {"id": "8"}}}, "set.2"),
        ({"from_run": {"run": "r", "position": 0, "task": "t", "only": "wrong"}}, "from_run.only"),
    ]
    for body, field in refused:
        assert problem_of(await api.post("datasets/sums/changes", json=body)) == (422, field)
    stale = await api.post("datasets/sums/changes", json={"drop": ["2"], "version": 1})
    assert problem_of(stale) == (409, "version")
    assert problem_of(await api.post("datasets/none/changes", json={"drop": ["2"]}))[0] == 404
    assert (await change(api, set={"2": {"input": "2+2"}}))["version"] == 2
    assert (await change(api, drop=[1], file="more.jsonl"))["rows"] == 5


async def test_changes_at_once_are_all_made_and_a_repeat_is_made_once(api_on_both):
    api = api_on_both
    await asyncio.gather(*(change(api, add=[{"input": n}]) for n in range(5)))
    once = {"Idempotency-Key": "k"}
    for _ in range(2):
        await api.ok("POST", "datasets/sums/changes", {"add": [{"input": 5}]}, headers=once)
    rows = await rows_of(api)
    assert [id for id, _ in rows] == list("123456")
    assert sorted(cells["input"] for _, cells in rows) == list(range(6))


@pytest.mark.parametrize("rows", [ROWS, BARE], ids=["own ids", "given ids"])
async def test_a_runs_wrong_rows_are_added_whole_and_once(api, rows):
    await api.upload(rows=rows)
    wrong = {"run": await api.run(offline_spec(repeats=2)), "only": "wrong"}
    await change(api, "regress", from_run=wrong)
    assert await rows_of(api, "regress") == [("2", rows[1]), ("3", rows[2])]

    await change(api, "regress", set={"2": {"input": "two and two"}})
    again = await change(api, "regress", from_run=wrong)
    assert (again["version"], again["added"], again["repeats"]) == (2, 0, 2)
    one = await change(
        api, "regress", from_run={"run": wrong["run"], "task": "sums", "position": 0}
    )
    assert (await rows_of(api, "regress"))[2] == (one["ids"][0], rows[0])


async def test_another_question_under_the_same_id_is_no_repeat(api):
    await api.upload()
    await api.upload("regress", [ROWS[1] | {"input": "other"}, ROWS[2] | {"reference": "six"}])
    wrong = {"run": await api.run(offline_spec()), "only": "wrong"}
    [id] = (await change(api, "regress", from_run=wrong))["ids"]
    assert id.startswith("2-")
    assert (await change(api, "regress", from_run=wrong))["repeats"] == 2


async def test_a_blind_reviewer_can_neither_copy_nor_compare_the_rows(api):
    await api.upload()
    await change(api, set={"1": {"old": "3"}})
    review = {"criteria": [{"name": "good"}], "reviewers": ["admin"]}
    earlier = await api.run(offline_spec())
    await api.run(offline_spec({"review": review}), until="awaiting_review")
    copying = {"from_run": {"run": earlier, "model": "old", "only": "wrong"}}
    assert problem_of(await api.post("datasets/copy/changes", json=copying))[0] == 403
    assert problem_of(await api.post("datasets/sums/changes", json={"drop": ["1"]}))[0] == 403
    assert problem_of(await api.get("datasets/sums/diff?before=1"))[0] == 403

    other = bearer(await api.token("ann", "developer"))
    await api.ok("POST", "datasets/copy/changes", copying, headers=other)
    assert problem_of(await api.get("datasets/copy/rows"))[0] == 403


async def test_a_dataset_that_is_deleted_during_a_change_stays_deleted(api, monkeypatch):
    add_next = DatasetVersions.add_next

    async def after_deleting(versions, version):
        await api.ok("DELETE", "datasets/sums")
        return await add_next(versions, version)

    await api.upload()
    with monkeypatch.context() as patch:
        patch.setattr(DatasetVersions, "add_next", after_deleting)
        assert problem_of(await api.post("datasets/sums/changes", json={"drop": ["1"]}))[0] == 404
    assert await blob_keys(api) == set()
    assert (await api.upload())["version"] == 1


async def test_a_new_column_may_not_displace_the_one_that_other_rows_are_read_by(api):
    displaced = [
        ({"问题": "?", "参考答案": "!", "answer": "!"}, "reference", "参考答案"),
        ({"input": "?", "output": "!", "target": "!"}, "Reference", "target"),
        ({"input": "?", "target": "!"}, "expected", "target"),
        ({"question": "?", "reference": "!"}, "input", "question"),
    ]
    for row, new, current in displaced:
        await api.upload(name := f"with-{new}-{len(row)}", [row] * 3)
        for body, field in (
            ({"set": {"1": {new: "x"}}}, "set.1"),
            ({"add": [{new: "x"}], "file": "rows.jsonl"}, "add[0]"),
        ):
            refusal = await api.post(f"datasets/{name}/changes", json=body)
            assert problem_of(refusal) == (422, field)
            assert f"set '{current}' instead" in refusal.json()["detail"]
        in_all = await change(api, name, set={id: {new: "x"} for id in "12"}, drop=["3"])
        assert (in_all["version"], in_all["changed"]) == (2, 2)


async def test_a_logs_rows_get_their_references_one_by_one(api):
    await api.upload(rows=[{"input": "?", "answer": "!"}] * 3)
    _, lacking = (await change(api, set={"1": {"reference": "x"}}))["warnings"]
    assert "'reference' is set in 2 more rows" in lacking
    assert "warnings" not in await change(api, set={"1": {"reference": "x"}})
    assert "warnings" not in await change(api, set={"2": {"reference": "y"}})


async def test_the_console_shows_what_a_version_changed(api):
    await api.upload(rows=[{"id": name, "input": f"about {name}", "n": 1} for name in "abc"])
    await change(api, set={"a": {"input": "<b>new</b>"}}, drop=["b"], add=[{"id": "d", "n": 2}])

    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        assert "diff?after=2" in (await visitor.get("datasets/sums/versions")).text
        page = (await visitor.get("datasets/sums/versions/diff?after=2")).text
        assert (await visitor.get("datasets/sums/versions/diff?after=9")).status_code == 404

    assert "Rows added: 1. Changed: 1. Dropped: 1." in page
    assert all(text in page for text in ("about a", "&lt;b&gt;new", "about b"))
    assert "about c" not in page
