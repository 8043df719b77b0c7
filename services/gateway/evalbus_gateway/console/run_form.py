"""Between the form for a run and its eval file, where the two differ in shape."""

from collections.abc import Iterator

from pydantic import JsonValue
from pydantic_core import to_json

from evalbus_gateway.console.forms import Form, as_text, loosely
from evalbus_gateway.console.places import Tree
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import CodedText, say
from evalbus_shared.domain.specs.evals import EvalSpec, RescoreSpec, TaskRescore
from evalbus_shared.domain.specs.tasks import TaskSpec

_SCORING = ("metrics", "judge", "judges")


def form_of(spec: EvalSpec) -> Form:
    values = Form.of(spec, EvalSpec).values
    values["models"] = [_model_row(model) for model in values["models"]]
    for gate in values.get("gates", []):
        baseline = gate.get("not_worse_than")
        if isinstance(baseline, dict) and baseline.keys() == {"labels"}:
            gate["latest"] = [f"{key}={value}" for key, value in baseline["labels"].items()]
            del gate["not_worse_than"]
    return Form(values)


def spec_of(form: Form) -> EvalSpec:
    models = [_model(form, row) for row in form.rows("models")]
    return form.spec(
        EvalSpec, models=models, gates=[_gate(form, row) for row in form.rows("gates")]
    )


def rescore_form_of(tasks: list[TaskSpec]) -> Form:
    keys = {"name", *_SCORING}
    return Form(
        {"tasks": [t.model_dump(mode="json", include=keys, exclude_defaults=True) for t in tasks]}
    )


def rescore_of(form: Form, before: list[TaskSpec]) -> RescoreSpec:
    """Only what the form has changed, so that the rest keeps its scores and its keys."""
    known, changes = {task.name: task for task in before}, []
    for number, task in enumerate(form.spec(RescoreSpec).tasks):
        old = known.get(task.name)
        if old and old.judge and task.judge is None:
            raise InvalidInputError(say("run_form.judge_stays"), f"tasks[{number}]._judge")
        task.metrics, task.judges = task.metrics or [], task.judges or []
        changed = [key for key in _SCORING if not old or _plain(task, key) != _plain(old, key)]
        changes.append(TaskRescore(name=task.name, **{key: getattr(task, key) for key in changed}))
    return RescoreSpec(tasks=changes)


def at_its_control(error: InvalidInputError, form: Form) -> InvalidInputError:
    """The server names a task, or a key of `vary`. The form has a control for the cause itself."""
    place = error.field or ""
    model, is_varied, key = place.partition(".vary.")
    for row in form.rows(f"{model}.vary") if is_varied else []:
        if key.startswith(form.text(f"{row}.key")):
            return InvalidInputError(error.detail, f"{row}.key")
    for message in _messages_in(error.detail):
        if control := _control_for(message, place, form):
            return InvalidInputError(error.detail, control)
    return error


def _control_for(message: CodedText, task: str, form: Form) -> str | None:
    key, model = str(message.values.get("key", "field")), message.values.get("model")
    if message.code.startswith("offline."):
        rows = (row for row in form.rows("models") if form.get(f"{row}.name") == model)
        return next((f"{row}.{key}" for row in rows), None)
    return f"{task}.{key}" if key.startswith("fields.") and task.startswith("tasks[") else None


def _messages_in(text: object) -> Iterator[CodedText]:
    """The message, and those that it is made of."""
    if isinstance(text, CodedText):
        yield text
        for value in text.values.values():
            yield from _messages_in(value)


def _plain(task: TaskRescore | TaskSpec, key: str) -> JsonValue:
    """A form writes a metric as keys, where a spec may have its bare name."""
    value = task.model_dump(mode="json", include={key}, exclude_defaults=True).get(key)
    if key == "metrics":
        return [{"name": each} if isinstance(each, str) else each for each in value or []]
    return value or None


def _model_row(model: str | Tree) -> Tree:
    if isinstance(model, str):
        return {"registered": model}
    row = dict(model)
    if vary := row.pop("vary", None):
        row["vary"] = [{"key": key, "values": [*map(_one_line, vary[key])]} for key in vary]
    if row.keys() == {"name", "vary"}:
        row["registered"] = row.pop("name")
    answers = row.get("answers", {})
    if not all(isinstance(source, str) for source in answers.values()):
        row["by_task"] = [{"key": task, "value": each} for task, each in row.pop("answers").items()]
    return row


def _one_line(value: JsonValue) -> str:
    text = as_text(value, "loose")
    return text if text.isprintable() and text == text.strip() else to_json(value).decode()


def _model(form: Form, row: str) -> object:
    """A row names a registered model, or else describes one."""
    vary: dict[str, list[JsonValue]] = {}
    for each in form.rows(f"{row}.vary"):
        if (key := form.text(f"{each}.key")) in vary:
            raise InvalidInputError(say("shape.repeated", name=key), f"{each}.key")
        vary[key] = [loosely(line) for line in form.items(f"{each}.values")]
        if not (key and vary[key]):
            raise InvalidInputError(
                say("shape.missing"), f"{each}.values" if key else f"{each}.key"
            )
    if name := form.get(f"{row}.registered"):
        return {"name": name, "vary": vary} if vary else name
    described = {key: value for key, value in form.mapping(row).items() if key != "by_task"}
    if by_task := form.pairs(f"{row}.by_task"):
        described["answers"] = by_task
    return described | {"vary": vary}


def _gate(form: Form, row: str) -> Tree:
    gate = {key: value for key, value in form.mapping(row).items() if key != "latest"}
    if pairs := form.items(f"{row}.latest"):
        if "not_worse_than" in gate:
            raise InvalidInputError(say("run_form.one_baseline"), f"{row}.latest")
        if not all("=" in pair for pair in pairs):
            raise InvalidInputError(say("history.key_value"), f"{row}.latest")
        gate["not_worse_than"] = {"labels": dict(pair.split("=", 1) for pair in pairs)}
    return gate
