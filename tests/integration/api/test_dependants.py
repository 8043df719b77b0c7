"""What depends on a thing, over the API."""

from tests.support.api import offline_spec, problem_of
from tests.support.reviewing import review_of

SOURCE = "def adapt_answer(answer, row):\n    return answer\ndef adapt_row(row):\n    return row"


async def dependants(api, thing):
    found = await api.every_item(f"dependants/{thing}")
    return {(each["kind"], each["title"] or each["name"], each["blocks"]) for each in found}


async def test_each_kind_names_its_dependants_and_only_some_block_its_deletion(api, endpoint):
    await api.upload()
    await api.upload("shots")
    await api.token("rita", "reviewer")
    run = await api.run(offline_spec(name="nightly"))
    await api.ok("POST", "adapters", {"name": "tidy", "source": SOURCE})
    await api.ok("POST", "prompts", {"name": "brief", "user": "{{ input }}"})
    await api.ok("POST", "rubrics", {"name": "fair", "criteria": [{"name": "fair"}]})
    await api.ok("POST", "models", endpoint.model("judge"))
    await api.ok("POST", "models", endpoint.model("m", adapter={"name": "tidy"}))
    replay = {"name": "replay", "protocol": "offline", "answers": {"run": run, "model": "old"}}
    await api.ok("POST", "models", replay)
    task = {
        "name": "sums",
        "dataset": "sums@1",
        "prompt": {"name": "brief"},
        "examples": {"dataset": "shots", "count": 1},
        "judges": [{"label": "fair", "model": "judge", "rubric": "fair"}],
        "review": review_of("rita"),
    }
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": [task]})
    draft = {("draft", "b", False)}
    pinned = ["prompt/brief", "rubric/fair", "model/judge", "dataset/shots"]

    for thing in [*pinned, "member/rita"]:
        assert await dependants(api, thing) == draft, thing
    assert await dependants(api, "dataset/sums") == draft | {("run", "nightly", True)}
    assert await dependants(api, "adapter/tidy") == {("model", "m", False)}
    assert await dependants(api, f"run/{run}") == {("model", "replay", False)}
    assert await dependants(api, "model/m") == set()

    await api.ok("POST", "benchmarks/b/publish")
    for thing in pinned:
        assert await dependants(api, thing) == {("benchmark", "b", True)}, thing
    assert problem_of(await api.delete("prompts/brief"))[0] == 409
    await api.ok("DELETE", "adapters/tidy")
