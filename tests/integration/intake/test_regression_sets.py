"""A window of traces is scored, and its wrong rows outlive them in another dataset."""

import time

from tests.support.api import problem_of
from tests.support.sending import DATASET, conversation, sealed, send, trace_id


async def test_a_run_on_a_window_keeps_its_rows_for_a_regression_set(api):
    starts = {1: time.time() - 7200, 2: time.time() - 60, 3: time.time() - 30}
    await send(api, [span for n, at in starts.items() for span in conversation(n, start=at)])
    rows = {row["id"]: row for row in await sealed(api, 3)}
    metric = {"name": "contains", "values": ["answer 3"]}
    task = {"name": "t", "dataset": DATASET, "since": "1h", "metrics": [metric]}
    run = await api.run({"models": [{"name": "live", "protocol": "offline"}], "tasks": [task]})
    assert len(await api.every_item(f"runs/{run}/samples")) == 2
    assert (await api.ok("GET", f"runs/{run}/spec"))["tasks"][0]["dataset"] == DATASET

    changes, wrong = f"datasets/{DATASET}/changes", trace_id(2)
    assert problem_of(await api.post(changes, json={"set": {wrong: {"a": 1}}})) == (422, "name")
    await api.ok("POST", "datasets/regress/changes", {"from_run": {"run": run, "only": "wrong"}})
    [added] = await api.every_item("datasets/regress/rows")
    assert (added["id"], added["cells"]) == (wrong, rows[wrong])

    labelled = {"set": {wrong: {"reference": "answer 3"}}}
    [warning] = (await api.ok("POST", "datasets/regress/changes", labelled))["warnings"]
    assert warning == "The column 'reference' is new in added.jsonl."


async def test_an_erased_trace_is_added_from_no_run_and_an_expired_one_is(api_on_both):
    api, erased, expired = api_on_both, trace_id(1), trace_id(2)
    await send(api, conversation(1) + conversation(2, start=time.time() - 3 * 86_400))
    await sealed(api, 2)

    async def run_on(dataset):
        task = {"name": "t", "dataset": dataset, "metrics": [{"name": "contains", "values": ["?"]}]}
        return await api.run({"models": [{"name": "live", "protocol": "offline"}], "tasks": [task]})

    async def add(dataset, run, **wanted):
        body = {"from_run": {"run": run, **wanted}}
        return await api.ok("POST", f"datasets/{dataset}/changes", body)

    first = await run_on(DATASET)
    await add("copy", first)
    of_the_copy = await run_on("copy")
    await api.ok("PUT", f"datasets/{DATASET}", {"days": 1})
    dropped = await api.ok("POST", f"datasets/{DATASET}/changes", {"drop": [erased]})
    copies, readers = dropped["warnings"]
    assert dropped["rows"] == 0 and "evalbus runs delete" in copies
    assert readers == f"Runs that read '{DATASET}': {first}."

    added = await add("regress", first, only="wrong")
    assert (added["ids"], added["erased"]) == ([expired], 1)

    await api.ok("DELETE", f"runs/{first}")
    await api.ok("DELETE", f"datasets/{DATASET}")
    added = await add("later", of_the_copy)
    assert (added["ids"], added["erased"]) == ([expired], 1)
