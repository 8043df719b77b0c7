"""Between the form for a run and its eval file, where the two differ in shape."""

from collections.abc import Iterable, Iterator
from copy import deepcopy

from pydantic import JsonValue
from pydantic_core import to_json

from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.places import ControlError, Tree, parts_of
from evalbus_gateway.console.typed_values import among_values, is_json, loosely, split_settings
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import CodedText, code_of, say
from evalbus_shared.domain.messages.recognising import recognised
from evalbus_shared.domain.specs.evals import EvalSpec

# What a model's menu has beside the registered ones. No name starts with a dot.
_OFFLINE, _FUNCTION, _ENDPOINT = ".offline", ".function", ".endpoint"
_PROTOCOLS = {_OFFLINE: "offline", _FUNCTION: "function"}
_ABOUT_THE_SETTING = ("experiment.cannot_vary", "experiment.varied_twice")


def form_for(goal: str) -> Form:
    """What a run with that purpose usually has. Without one, the form is blank."""
    saved = [{"registered": _OFFLINE, "name": "saved"}]
    accuracy = [{"metrics": [{"name": "accuracy"}]}]
    judge = {
        "label": "verdict",
        "method": "template",
        "template": say("run_form.verdict_prompt", question="{{ input }}", answer="{{ answer }}"),
        "choices": {"PASS": 1, "FAIL": 0},
    }
    starts: dict[str, Tree] = {
        "compare": {"models": [{}, {}], "tasks": accuracy},
        "saved": {"models": saved, "tasks": accuracy},
        "agent": {"tasks": [{"environment": {}}]},
        "judge": {"models": saved, "tasks": [{"judges": [judge]}]},
    }
    return Form(starts.get(goal, {}))


def form_of(spec: EvalSpec) -> Form:
    values = Form.of(spec, EvalSpec).values
    values["models"] = [_model_row(model) for model in values["models"]]
    for gate in values.get("gates", []):
        baseline = gate.get("not_worse_than")
        if isinstance(baseline, dict) and _fit_on_lines(baseline.get("labels", {})):
            gate["latest"] = [f"{key}={value}" for key, value in baseline["labels"].items()]
            gate["latest_model"] = baseline.get("model")
            del gate["not_worse_than"]
    return Form(values)


def drop_what_other_kinds_left(form: Form) -> None:
    """Once a model's menu is changed, its row still has the values of the kind that it was."""
    for row in form.rows("models"):
        keys, kind = form.mapping(row), form.text(f"{row}.registered")
        if keys.get("drawn_as", "") != (kind if kind.startswith(".") else ""):
            for key in keys.keys() - {"registered"} - ({"name"} if kind.startswith(".") else set()):
                del keys[key]


def spec_of(form: Form) -> EvalSpec:
    form = _with_task_names(form)
    models = [_model(form, row) for row in form.rows("models")]
    gates = [_gate(form, row) for row in form.rows("gates")]
    return form.spec(EvalSpec, models=models, gates=gates)


def at_its_control(error: InvalidInputError, form: Form) -> InvalidInputError:
    """The server names a task, or a key of `vary`. The form has a control for the cause itself."""
    place = error.field or ""
    if isinstance(error, ControlError):
        return error
    model, is_varied, key = place.partition(".vary.")
    for row in form.rows(f"{model}.vary") if is_varied else []:
        if key.startswith(form.text(f"{row}.key").strip()):
            is_of_the_key = code_of(error.detail) in _ABOUT_THE_SETTING
            return ControlError(error.detail, f"{row}.key" if is_of_the_key else f"{row}.value")
    for message in _messages_in(error.detail):
        if control := _control_for(message, place, form):
            return ControlError(error.detail, control)
    return error


def _control_for(message: CodedText, place: str, form: Form) -> str | None:
    key, model = str(message.values.get("key", "field")), message.values.get("model")
    if message.code.startswith("offline."):
        rows = (row for row in form.rows("models") if form.get(f"{row}.name") == model)
        return next((f"{row}.{key}" for row in rows), None)
    if not (place.startswith("tasks[") and len(parts_of(place)) == 2):
        return None
    return f"{place}.{key}" if key.startswith("fields.") else None


def _messages_in(text: object) -> Iterator[CodedText]:
    """The message, and those that it is made of."""
    if isinstance(text, CodedText):
        yield text
        for value in text.values.values():
            yield from _messages_in(value)


def _with_task_names(typed: Form) -> Form:
    """A task with no name goes by that of its data."""
    form = Form(deepcopy(typed.values))
    for row in form.rows("tasks"):
        sources = (form.text(f"{row}.{key}") for key in ("dataset", "preset.name", "hub.repo"))
        if data := next(filter(None, sources), None):
            form.mapping(row).setdefault("name", data.partition("@")[0])
    return form


def _model_row(model: str | Tree) -> Tree:
    if isinstance(model, str):
        return {"registered": model}
    row = dict(model)
    if vary := row.pop("vary", None):
        row["vary"] = {key: _as_lines(key, values) for key, values in vary.items()}
    if row.keys() == {"name", "vary"}:
        return {"registered": row["name"], "vary": row["vary"]}
    kinds = {protocol: kind for kind, protocol in _PROTOCOLS.items()}
    row["registered"] = kinds[row.pop("protocol")] if row.get("protocol") in kinds else _ENDPOINT
    if not all(isinstance(source, str) for source in row.get("answers", {}).values()):
        row["by_task"] = row.pop("answers")
    return row


def _model(form: Form, row: str) -> object:
    """A row names a registered model, or else describes one."""
    keys = form.for_a_spec(row)
    if not isinstance(keys, dict):
        return keys
    kind = keys.pop("registered", _ENDPOINT)
    vary = _vary(form, row)
    if kind not in (_OFFLINE, _FUNCTION, _ENDPOINT):
        return {"name": kind, "vary": vary} if vary else kind
    if kind != _ENDPOINT:
        keys["protocol"] = _PROTOCOLS[kind]
    if by_task := keys.pop("by_task", None):
        if "answers" in keys:
            raise ControlError(say("run_form.one_source"), f"{row}.answers")
        keys["answers"] = by_task
    return keys | {"vary": vary}


def _vary(form: Form, model: str) -> dict[str, list[JsonValue]]:
    vary: dict[str, list[JsonValue]] = {}
    for row in form.rows(f"{model}.vary"):
        key, lines = form.text(f"{row}.key").strip(), map(str, form.items(f"{row}.value"))
        if key in vary:
            raise ControlError(say("shape.repeated", name=key), f"{row}.key")
        try:
            vary[key] = _values_in(key, lines)
        except ValueError as error:
            problem = say("library.not_json", cause=recognised(error))
            raise ControlError(problem, f"{row}.value") from None
        if not vary[key]:
            raise ControlError(say("shape.missing"), f"{row}.value")
    return vary


def _values_in(setting: str, lines: Iterable[str]) -> list[JsonValue]:
    """A list that stands alone holds the values, as it does in an eval file."""
    if _takes_prose(setting):
        values = [loosely(line) for line in lines]
    else:
        values = [value for line in lines for value in split_settings(line)]
    return values[0] if _is_one_list(values) else values


def _as_lines(setting: str, values: list[JsonValue]) -> list[str]:
    return [_one_line(setting, each) for each in ([values] if _is_one_list(values) else values)]


def _is_one_list(values: list[JsonValue]) -> bool:
    return len(values) == 1 and isinstance(values[0], list)


def _takes_prose(setting: str) -> bool:
    """If so, a comma is a part of a value."""
    return setting.partition(".")[0] == "prompt"


def _one_line(setting: str, value: JsonValue) -> str:
    if not _takes_prose(setting):
        return among_values(value)
    if isinstance(value, str) and _is_one_line(value) and not is_json(value):
        return value
    return to_json(value).decode()


def _is_one_line(text: str) -> bool:
    return bool(text) and text.isprintable() and text == text.strip()


def _fit_on_lines(labels: dict[str, str]) -> bool:
    fits = ("=" not in key and _is_one_line(f"{key}={value}") for key, value in labels.items())
    return bool(labels) and all(fits)


def _gate(form: Form, row: str) -> Tree:
    gate = dict(form.mapping(row))
    lines, model = form.items(f"{row}.latest"), gate.pop("latest_model", None)
    gate.pop("latest", None)
    if not lines:
        if model:
            raise ControlError(say("run_form.labels_for_the_model"), f"{row}.latest")
        return gate
    if "not_worse_than" in gate:
        raise ControlError(say("run_form.one_baseline"), f"{row}.latest")
    labels: dict[str, str] = {}
    for line in lines:
        key, equals, value = str(line).partition("=")
        if not equals or labels.setdefault(key, value) != value:
            raise ControlError(say("history.key_value"), f"{row}.latest")
    return gate | {"not_worse_than": {"labels": labels, "model": model}}
