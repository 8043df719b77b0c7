"""What the registry keeps, refuses and protects."""

from datetime import timedelta

import pytest
from pydantic import SecretStr

from evalbus.launcher import launched
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.deletion import Deletion
from evalbus_registry.runs.store import RunStore
from evalbus_shared.domain.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    TooManyError,
)
from tests.support.evals import finish_eval, sdk, write_eval
from tests.support.fake_protocols import Fail

ROWS = [{"input": f"q{n}", "reference": f"q{n}"} for n in range(4)]
TASK = {"name": "t", "dataset": "faq", "metrics": ["accuracy"]}


async def upload(api, folder, rows=ROWS, file="rows.jsonl"):
    write_eval(folder, {}, {file: rows})
    return await api.datasets.upload("faq", folder / file)


@pytest.fixture
async def api(embedded_platform, tmp_path):
    api = sdk(embedded_platform)
    await upload(api, tmp_path)
    return api


@pytest.fixture
def run(api, embedded_platform):
    async def run(**spec):
        spec = spec if "benchmark" in spec else {"tasks": [TASK], **spec}
        return await finish_eval(embedded_platform, (await api.runs.create(spec)).id)

    return run


async def blob_keys(platform, part):
    return [
        blob.key async for blob in platform.backends.blobs.scan("workspaces/") if part in blob.key
    ]


async def test_a_model_read_back_and_saved_again_keeps_its_secrets(api, endpoint):
    secrets = {"api_key": "sk-1", "headers": {"X-Auth-Token": "h-1"}}
    await api.models.create(endpoint.model("m", url=endpoint.url() + "?key=q-1", **secrets))

    shown = await api.models.get("m")
    await api.models.update("m", shown)
    await api.models.test("m")

    assert (shown.api_key, shown.headers) == ("***", {"X-Auth-Token": "***"})
    assert shown.url.endswith("?key=***")
    [call] = endpoint.calls
    assert (call.headers["Authorization"], call.headers["X-Auth-Token"]) == ("Bearer sk-1", "h-1")
    assert call.request.query["key"] == "q-1"


@pytest.mark.parametrize(
    ("secret", "sent_back", "field"),
    [
        ({"api_key": "sk-1"}, {"api_key": "***"}, "api_key"),
        ({"api_key": "sk-1"}, {}, "api_key"),
        ({"headers": {"X-Key": "h"}}, {"headers": {"X-Key": "***"}}, "headers.X-Key"),
    ],
)
async def test_a_new_url_needs_the_key_again(api, endpoint, secret, sent_back, field):
    await api.models.create(endpoint.model("m", **secret))

    with pytest.raises(InvalidInputError) as refusal:
        await api.models.update("m", endpoint.model("m", url=endpoint.url() + "/b", **sent_back))

    assert refusal.value.field == field


async def test_creating_a_model_twice_leaves_the_first_key_in_place(api, endpoint):
    await api.models.create(endpoint.model("m", api_key="first"))

    with pytest.raises(ConflictError):
        await api.models.create(endpoint.model("m", api_key="second"))
    await api.models.test("m")

    assert endpoint.calls[0].headers["Authorization"] == "Bearer first"


async def test_retry_after_a_bad_key_uses_the_new_one(api, run, endpoint, embedded_platform):
    def check_key(call):
        return call.prompt if call.headers["Authorization"] == "Bearer good" else Fail(401)

    endpoint.script = check_key
    await api.models.create(endpoint.model("m", api_key="bad"))
    failed = await run(models=["m"])

    await api.models.update("m", endpoint.model("m", api_key="good"))
    await api.runs.retry(failed.run.id)
    retried = await finish_eval(embedded_platform, failed.run.id)

    assert (failed.run.status, retried.run.status) == ("failed", "completed")
    assert retried.figure("accuracy.accuracy").n == 4
    log = [line.message for line in await api.runs.log(failed.run.id)]
    assert any("stopped asking 'm' on task 't'" in line and "401" in line for line in log)


async def test_retry_asks_only_for_the_failed_samples_and_rescore_for_none(
    api, run, endpoint, embedded_platform
):
    endpoint.script = lambda call: Fail(400) if call.prompt == "q2" else call.prompt
    first = await run(models=[endpoint.model()])
    endpoint.script = lambda call: call.prompt

    await api.runs.retry(first.run.id)
    await finish_eval(embedded_platform, first.run.id)
    await api.runs.rescore(first.run.id, {"tasks": [{"name": "t", "metrics": ["f1"]}]})
    last = await finish_eval(embedded_platform, first.run.id)

    assert endpoint.prompts[4:] == ["q2"]
    assert (first.result().errors, last.result().errors) == (1, 0)
    assert list(last.result().metrics) == ["f1"]
    assert (last.figure("f1.f1").n, last.run.revision) == (4, 3)


async def test_an_earlier_run_serves_as_offline_answers(run, endpoint):
    earlier = await run(models=[endpoint.model("live")])

    answers = {"run": earlier.run.id, "model": "live"}
    later = await run(models=[{"name": "old", "protocol": "offline", "answers": answers}])

    assert later.figure("accuracy.accuracy").value == 1
    assert len(endpoint.calls) == 4


async def test_publishing_pins_the_data_and_the_adapter(api, run, endpoint, tmp_path):
    source = "def score(row, answer):\n    return {'points': %d}"
    await api.adapters.create({"name": "mine", "source": source % 1})
    task = {**TASK, "metrics": [{"adapter": {"name": "mine"}}]}
    await api.benchmarks.create({"name": "b", "tasks": [task]})
    published = await api.benchmarks.publish("b")

    await upload(api, tmp_path, file="more.jsonl")
    await api.adapters.update("mine", {"name": "mine", "source": source % 0})
    outcome = await run(models=[endpoint.model()], benchmark="b")

    assert published.tasks[0].dataset == "faq@1"
    assert (outcome.result().samples, outcome.figure("mine.points").value) == (4, 1)
    for change in (
        api.benchmarks.update("b", {"name": "b", "tasks": [TASK]}),
        api.benchmarks.delete("b"),
        api.adapters.delete("mine"),
        api.datasets.delete("faq"),
        api.runs.delete(outcome.run.id),
        api.runs.rescore(outcome.run.id, {"tasks": [{"name": "t", "metrics": ["f1"]}]}),
    ):
        with pytest.raises(ConflictError):
            await change


async def test_a_leaderboard_row_is_the_latest_whole_run_of_one_set_up(api, run, endpoint):
    await api.benchmarks.create({"name": "b", "tasks": [TASK]})
    await api.benchmarks.publish("b")
    model = endpoint.model("m")

    await run(models=[model], benchmark="b")
    latest = await run(models=[model], benchmark="b")
    await run(models=[model], benchmark="b", limit=2)
    warmer = await run(models=[model | {"params": {"temperature": 1}}], benchmark="b")

    rows = await api.benchmarks.leaderboard("b")
    assert {row.run: row.attempts for row in rows} == {latest.run.id: 2, warmer.run.id: 1}


async def test_a_rescore_cannot_buy_a_second_opinion(api, run, endpoint, embedded_platform):
    endpoint.script = lambda call: "[[4]]"
    judged = TASK | {"judge": {"model": endpoint.model("j")}}
    await api.benchmarks.create({"name": "b", "tasks": [judged]})
    await api.benchmarks.publish("b")
    first = await run(models=[endpoint.model()], benchmark="b")

    await api.runs.rescore(first.run.id)
    await finish_eval(embedded_platform, first.run.id)

    assert [row.attempts for row in await api.benchmarks.leaderboard("b")] == [1]
    assert [call.attempt for call in endpoint.calls] == [1] * len(endpoint.calls)


async def test_deleting_a_run_and_its_dataset_leaves_no_blob(api, run, endpoint, embedded_platform):
    outcome = await run(models=[endpoint.model()])
    with pytest.raises(ConflictError, match=outcome.run.id):
        await api.datasets.delete("faq")

    await api.runs.delete(outcome.run.id)
    await api.datasets.delete("faq")

    assert await blob_keys(embedded_platform, "") == []
    with pytest.raises(NotFoundError):
        await api.runs.get(outcome.run.id)


async def test_only_old_blobs_that_nothing_names_expire(run, endpoint, embedded_platform):
    backends = embedded_platform.backends
    await run(models=[endpoint.model()])
    owned = await blob_keys(embedded_platform, "")
    for kind in ("runs", "files"):
        await backends.blobs.put(f"workspaces/default/{kind}/orphan/part", b"x")
    deletion = Deletion(backends, Catalogue(backends), RunStore(backends))

    await deletion.expire_orphans()
    assert len(await blob_keys(embedded_platform, "orphan")) == 2
    await deletion.expire_orphans(older_than=timedelta(0))
    assert sorted(await blob_keys(embedded_platform, "")) == sorted(owned)


@pytest.mark.parametrize("setting_overrides", [{"max_unfinished_runs": 1}])
async def test_cancelling_frees_the_place_of_an_unfinished_run(api, endpoint):
    endpoint.delay = 60
    spec = {"models": [endpoint.model()], "tasks": [TASK], "labels": {"build": 7}}
    first = await api.runs.create(spec)
    with pytest.raises(TooManyError):
        await api.runs.create(spec)

    await api.runs.cancel(first.id)
    second = await api.runs.create(spec | {"labels": {"build": 8}})
    await api.runs.cancel(second.id)

    assert [run.id for run in await api.runs.list()] == [second.id, first.id]
    assert [run.id for run in await api.runs.list(labels={"build": "7"})] == [first.id]


async def test_credentials_outlive_a_change_of_the_secret_key(embedded_settings, endpoint):
    def with_keys(key, old=None):
        keys = {"secret_key": SecretStr(key * 32), "old_secret_keys": old and SecretStr(old * 32)}
        return launched(embedded_settings.model_copy(update=keys))

    async with with_keys("a") as platform:
        await sdk(platform).models.create(endpoint.model("m", api_key="sk-1"))
    async with with_keys("b", old="a"):
        pass
    async with with_keys("b") as platform:
        await sdk(platform).models.test("m")

    assert endpoint.calls[0].headers["Authorization"] == "Bearer sk-1"


JUDGE = {"model": {"name": "j", "url": "http://127.0.0.1:1/v1"}}
MISTAKES = {
    "tasks[0].dataset": {"tasks": [TASK | {"dataset": "faq@9"}]},
    "tasks[0].files[0]": {"tasks": [TASK | {"files": ["other.jsonl"]}]},
    "tasks[0].metrics[1]": {"tasks": [TASK | {"metrics": ["f1", "f1"]}]},
    "tasks[0].judge.mode": {"tasks": [TASK | {"judge": JUDGE | {"mode": "compare"}}]},
    "tasks[0].fields.input": {"tasks": [TASK | {"fields": {"input": "$.a.length()"}}]},
    "tasks[0].review.reviewers": {
        "tasks": [TASK | {"review": {"criteria": [{"name": "c"}], "reviewers": ["nobody"]}}]
    },
    "models[0]": {"models": ["unregistered"]},
    "models[0].url": {"models": [{"name": "m", "url": "localhost:8000"}]},
    "models[0].headers.X": {"models": [JUDGE["model"] | {"headers": {"X": "a\nb"}}]},
    "models[0].answers": {"models": [{"name": "m", "protocol": "offline", "answers": "a.jsonl"}]},
    "prompt": {"prompt": "{{ input"},
    "gates[0].figure": {"gates": [{"figure": "acuracy", "min": 0.5}]},
    "stop.when": {"stop": {"figure": "accuracy.accuracy", "when": "decided"}},
    "budget.cost": {"budget": {"cost": 5}},
}


async def test_a_mistake_is_refused_with_its_place_before_any_call(api, endpoint):
    for field, mistake in MISTAKES.items():
        with pytest.raises(InvalidInputError) as refusal:
            await api.runs.create({"models": [endpoint.model()], "tasks": [TASK], **mistake})
        assert refusal.value.field == field

    assert endpoint.calls == []
    assert await api.runs.list() == []
