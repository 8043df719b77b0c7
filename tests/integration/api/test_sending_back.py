"""What GET gave can be sent back, and a PUT need not repeat the name in its path."""

from tests.support.api import offline_spec, problem_of


async def test_each_kind_can_be_put_as_it_was_read_or_without_its_name(api, endpoint):
    things = {
        "datasets": {"description": "Sums"},
        "models": endpoint.model("x", api_key="k"),
        "prompts": {"user": "{{ input }}"},
        "rubrics": {"criteria": [{"name": "good"}]},
        "adapters": {"source": "def adapt_row(row):\n    return row"},
        "webhooks": {"url": endpoint.url() + "?key=k", "types": ["run.paused"]},
        "members": {"role": "reviewer"},
        "benchmarks": {"tasks": offline_spec()["tasks"]},
    }
    await api.upload()
    for kind, body in things.items():
        await api.ok("POST", kind, body | {"name": "x"})
        read = await api.ok("GET", f"{kind}/x")
        nameless = {key: value for key, value in body.items() if key != "name"}
        assert await api.ok("PUT", f"{kind}/x", read) == read
        assert await api.ok("PUT", f"{kind}/x", nameless) == read


async def test_a_published_benchmark_is_copied_by_posting_it_under_another_name(api):
    await api.upload()
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": offline_spec()["tasks"]})
    published = await api.ok("POST", "benchmarks/b/publish")

    assert problem_of(await api.put("benchmarks/b", json=published))[0] == 409
    copy = await api.ok("POST", "benchmarks", published | {"name": "c"})
    assert (copy["status"], copy["tasks"]) == ("draft", published["tasks"])


async def test_a_new_dataset_does_not_pretend_to_take_files(api):
    response = await api.post("datasets", json={"name": "d", "files": ["rows.jsonl"]})
    assert problem_of(response) == (422, "files")


async def test_an_offline_model_keeps_no_secret_that_it_is_given(api):
    secrets = {"api_key": "sk-1", "headers": {"X-Key": "sk-2"}}
    response = await api.post("models", json={"name": "m", "protocol": "offline", **secrets})
    assert response.status_code == 201 and "sk-" not in response.text
