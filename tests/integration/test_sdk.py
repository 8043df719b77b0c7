"""The SDK against real services."""

import csv

import pytest

import evalbus
from evalbus.sdk.catalogue import Datasets
from tests.support.evals import finish, submit, write_eval
from tests.support.fake_protocols import Fail

ROWS = [{"input": f"q{n}", "reference": "yes\u2028sir", "answer": "yes\u2028sir"} for n in range(3)]
OFFLINE = {"name": "old", "protocol": "offline"}
TASK = {"name": "quiz", "files": ["quiz.jsonl"], "metrics": ["accuracy"]}


@pytest.fixture
def client(tmp_path):
    with evalbus.connect(tmp_path / "store") as client:
        yield client


def test_an_eval_file_runs_from_python(tmp_path):
    file = write_eval(tmp_path, {"models": [OFFLINE], "tasks": [TASK]}, {"quiz.jsonl": ROWS})
    report = evalbus.run(file, data=tmp_path / "store")
    assert (report.status, report.results[0].figure("accuracy.accuracy").value) == ("completed", 1)

    (tmp_path / "quiz.jsonl").write_text('{"input": "q", "answer": "a"}')
    with pytest.raises(evalbus.InvalidInputError):
        evalbus.run(file, data=tmp_path / "store")


def test_an_interrupted_upload_is_finished_and_a_repeated_run_uploads_nothing(client, monkeypatch):
    spec = {"models": [OFFLINE], "tasks": [TASK | {"files": ["b/test.jsonl", "a/test.jsonl"]}]}
    files = {"b/test.jsonl": ROWS[:2], "a/test.jsonl": ROWS[2:]}
    upload, uploaded = Datasets.upload, []

    def upload_then_stop(self, name, source, file, **options):
        uploaded.append(file)
        dataset = upload(self, name, source, file, **options)
        if len(uploaded) == 1:
            raise KeyboardInterrupt
        return dataset

    monkeypatch.setattr(Datasets, "upload", upload_then_stop)
    with pytest.raises(KeyboardInterrupt):
        submit(client, spec, files)
    first, second = (finish(client, submit(client, spec, files).id) for _ in range(2))

    assert uploaded == ["test.jsonl", "a-test.jsonl"]
    assert first.report.tasks[0].dataset == second.report.tasks[0].dataset
    assert [sample.input for sample in first.samples] == ["q0", "q1", "q2"]
    assert first.samples[0].answer == "yes\u2028sir"


def test_any_name_reaches_its_entry_and_lists_go_past_one_page(client):
    names = ["org/model 1", "a?b#c%2F", "问答", "preview", "x/../y", *map(str, range(60))]
    for name in names:
        client.prompts.create({"name": name, "user": "{{ input }}"})
    assert sorted(prompt.name for prompt in client.prompts.list()) == sorted(names)
    assert [client.prompts.get(name).name for name in names[:5]] == names[:5]


def test_the_servers_errors_arrive_as_themselves(client):
    with pytest.raises(evalbus.InvalidInputError) as refused:
        client.models.create({"name": "m", "url": "http://127.0.0.1/v1", "limits": {"rpm": 0}})
    assert refused.value.field == "limits.rpm"
    with pytest.raises(evalbus.NotFoundError):
        client.runs.get("missing")
    token = client.tokens.create("dashboard", "viewer").token
    with evalbus.Client(client.url, token) as viewer:
        assert viewer.account.get().role == "viewer"
        with pytest.raises(evalbus.ForbiddenError):
            viewer.workspaces.create("mine")
        client.tokens.revoke("dashboard")
        with pytest.raises(evalbus.UnauthorizedError):
            viewer.account.get()


def test_a_run_is_retried_rescored_compared_and_exported(client, endpoint, tmp_path):
    endpoint.script = lambda call: Fail(400) if call.prompt == "q1" else "yes sir"
    spec = {"models": [endpoint.model()], "tasks": [TASK], "output": "nightly/"}
    runs = client.runs
    run = finish(client, submit(client, spec, {"quiz.jsonl": ROWS}).id).run.id
    assert [sample.input for sample in runs.samples(run, only="failed")] == ["q1"]

    endpoint.script = lambda call: "no"
    assert finish(client, runs.retry(run).id).result().errors == 0
    runs.rescore(run, {"tasks": [{"name": "quiz", "metrics": ["f1"]}]})
    assert finish(client, run).figure("f1.f1").value == pytest.approx(2 / 3)
    assert len(endpoint.calls) == 4

    assert runs.compare(run, run, model="fake", other_model="fake").comparisons[0].difference == 0
    assert next(runs.plots(run)).svg.startswith("<svg") and list(runs.log(run))
    with runs.export_samples(run, tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        assert [row["answer"] for row in csv.DictReader(file)] == ["yes sir", "no", "yes sir"]
    with pytest.raises(evalbus.InvalidInputError, match=r"missing/all\.csv: cannot write it"):
        runs.export_samples(run, tmp_path / "missing" / "all.csv")
    saved = next(each.path for each in client.outputs("nightly/") if each.path.endswith(".json"))
    assert run in client.download_output(saved, tmp_path / "saved.json").read_text()
    runs.delete(run)
    assert list(runs.list()) == []


def test_datasets_are_versioned_and_previewed(client, tmp_path):
    write_eval(tmp_path, {}, {"a.jsonl": ROWS, "b.jsonl": ROWS[:1]})
    datasets = client.datasets
    datasets.upload("quiz", tmp_path / "a.jsonl")
    datasets.upload("quiz", tmp_path / "b.jsonl")
    datasets.delete_file("quiz", "a.jsonl")
    assert [version.rows for version in datasets.versions("quiz")] == [1, 4, 3]
    assert [row.cells for row in datasets.rows("quiz", version=1)] == ROWS
    copy = datasets.download("quiz", "a.jsonl", tmp_path / "copy", version=1)
    assert copy.read_bytes() == (tmp_path / "a.jsonl").read_bytes()

    preview = client.prompts.preview({"prompt": "Q: {{ input }}", "dataset": "quiz"})
    assert preview.messages[0].content == "Q: q0"
    assert "q0" in client.rubrics.preview({"rubric": "safety", "dataset": "quiz"})[-1].content
    assert "safety" in [rubric.name for rubric in client.rubrics.presets()]
    assert "rouge" in [metric.name for metric in client.metrics()]
    assert "gsm8k" in [preset.name for preset in client.presets()]
    assert next(client.audit()).actor == "admin"


def test_a_review_and_a_second_review(client):
    review = {"criteria": [{"name": "helpful"}], "reviewers": ["ann"]}
    spec = {"models": [OFFLINE], "tasks": [TASK | {"metrics": [], "review": review}]}
    with evalbus.Client(client.url, client.tokens.create("ann", "reviewer").token) as ann:
        run = client.runs.wait(submit(client, spec, {"quiz.jsonl": ROWS}).id)
        assert run.status == "awaiting_review"
        own = ann.runs.review(run.id)
        for case in own.cases():
            own.mark(case.id, {"ratings": {case.answers[0].label: {"scores": {"helpful": 2}}}})
        assert own.submit().complete
    assert finish(client, run.id).figure("review.helpful").value == 2

    second = client.runs.review(run.id)
    second.overrule(
        next(second.second_cases()).id, {"ratings": {"old": {"scores": {"helpful": 5}}}}
    )
    second.submit_second()
    assert finish(client, run.id).figure("review.helpful").value == 3
