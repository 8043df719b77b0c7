"""On a server, a preset task becomes a task on a registered dataset."""

import pytest

from tests.support.api import problem_of

TASK = {"name": "exam", "preset": "cmmlu"}


@pytest.fixture
def setting_overrides(tmp_path):
    subject = tmp_path / "source" / "test" / "sums.csv"
    subject.parent.mkdir(parents=True)
    subject.write_text(
        ",Question,A,B,C,D,Answer\n0,一加一,1,2,3,4,B\n1,二加二,1,2,3,4,D\n", "utf-8"
    )
    return {"preset_source": str(tmp_path / "source"), "preset_cache": tmp_path / "cache"}


async def test_runs_and_benchmarks_share_one_version_of_a_preset(api, endpoint):
    endpoint.script = lambda call: "B"
    run = await api.run({"models": [endpoint.model()], "tasks": [TASK], "prompt": "Q: {{ input }}"})
    benchmark = await api.ok("POST", "benchmarks", {"name": "b", "tasks": [TASK]})

    [result] = (await api.ok("GET", f"runs/{run}/report"))["results"]
    assert result["metrics"]["choice"]["accuracy"]["value"] == 0.5
    assert all(prompt.startswith("Q: ") for prompt in endpoint.prompts)
    [dataset] = await api.every_item("datasets")
    assert benchmark["tasks"][0]["dataset"] == f"{dataset['name']}@1"


async def test_a_presets_dataset_that_was_changed_is_put_right(api):
    await api.ok("POST", "benchmarks", {"name": "first", "tasks": [TASK]})
    [dataset] = await api.every_item("datasets")
    await api.upload(dataset["name"], file=dataset["files"][0]["name"])

    second = await api.ok("POST", "benchmarks", {"name": "second", "tasks": [TASK]})
    assert second["tasks"][0]["dataset"] == f"{dataset['name']}@3"
    assert (await api.every_item("datasets"))[0]["files"] == dataset["files"]


async def test_a_user_cannot_have_the_server_read_a_folder(api, tmp_path):
    task = {"name": "exam", "preset": {"name": "cmmlu", "source": str(tmp_path)}}
    response = await api.post("benchmarks", json={"name": "b", "tasks": [task]})
    assert problem_of(response) == (422, "tasks[0].preset.source")
