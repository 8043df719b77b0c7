"""The command line's overrides, and the eval file's JSON Schema."""

from pathlib import Path

import jsonschema_rs
import pytest
import typer
import yaml

from evalbus import InvalidInputError
from evalbus.commands.common import labels_in
from evalbus.evalfile.loading import load_eval_file
from evalbus.evalfile.overrides import Overrides
from evalbus.evalfile.schema import eval_file_schema

ROOT = Path(__file__).parents[3]
FILE = """
models:
  - {name: qwen-2.5, url: "http://localhost/v1", model: 3.10}
  - {name: old, url: "${UNSET}"}
tasks: [{name: faq, dataset: faq, metrics: [accuracy]}]
gates:
  - {figure: accuracy.accuracy, min: 0.5}
  - {figure: accuracy.accuracy, not_worse_than: old}
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "eval.yaml").write_text(FILE)
    return path


def test_overrides_are_read_as_the_file_is(file):
    settings = [
        "models[qwen-2.5].params.temperature=0.7",
        "models.0.model=3.20",
        "models[0].vary.params.seed=[1, 2]",
        "tasks.faq.metrics=[f1, rouge]",
        "prompt={{ input }}: a=b",
    ]
    overrides = Overrides(settings, {"build": "${7}"}, limit=3, models=["qwen-2.5", "registered"])

    spec = load_eval_file(file, overrides).spec

    qwen, registered = spec.models
    assert (qwen.params, qwen.model, qwen.vary) == (
        {"temperature": 0.7},
        "3.20",
        {"params.seed": [1, 2]},
    )
    assert (spec.tasks[0].metrics, spec.prompt) == (["f1", "rouge"], "{{ input }}: a=b")
    assert (spec.labels, spec.limit, registered) == ({"build": "${7}"}, 3, "registered")
    assert len(spec.gates) == 1 and overrides.notes[0].startswith("1 of the gates")


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        (Overrides(["repeats"]), "--set: write KEY=VALUE"),
        (Overrides(["repaets=2"]), "--set: repaets: unknown key; did you mean 'repeats'"),
        (Overrides(["tasks.fak.name=x"]), "--set: tasks: it has no item 'fak'; did you mean 'faq'"),
        (Overrides(["models[0].url.host=x"]), r"set models\[0\].url as a whole"),
        (Overrides(["labels={a"]), "--set labels: the value is not YAML"),
        (Overrides(limit=0), "--limit: limit"),
    ],
)
def test_a_mistake_names_its_flag(file, overrides, problem):
    with pytest.raises(InvalidInputError, match=problem):
        load_eval_file(file, overrides)


def test_the_schema_takes_every_example_and_finds_a_wrong_key():
    validator = jsonschema_rs.validator_for(eval_file_schema())
    examples = [*(ROOT / "cli").rglob("eval.yaml"), *(ROOT / "examples").rglob("eval.yaml")]

    assert len(examples) >= 5
    for text in [FILE, *(path.read_text() for path in examples)]:
        validator.validate(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(FILE.replace("metrics", "metrix")))


def test_a_label_has_one_value():
    assert labels_in(["a=b=c", "d=", "d="]) == {"a": "b=c", "d": ""}
    with pytest.raises(typer.BadParameter, match="give branch only one value"):
        labels_in(["branch=main", "branch=topic"])
