"""Notes on what a user wrote that has no effect, or would be sent as it stands.

Each says how to settle it. What only the rows can tell is noted when they are prepared.
"""

import re
from collections.abc import Iterator
from itertools import product

from pydantic import JsonValue

from evalbus_shared.contracts.datasets import DatasetFile
from evalbus_shared.contracts.plan import (
    OUTPUT_LIMITS,
    Endpoint,
    Plan,
    PlannedJudge,
    PlannedModel,
    PlannedTask,
    Prompt,
)
from evalbus_shared.presets.catalogue import PRESETS
from evalbus_shared.protocols import protocol_for
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.models import ModelSpec, RegisteredAnswers
from evalbus_shared.specs.tasks import TaskSpec, UserSpec
from evalbus_shared.text.grading import places_read_by
from evalbus_shared.text.jsonpaths import captured_name
from evalbus_shared.text.prompting import PLACEHOLDER, Templates, texts_in

_VARIABLE = re.compile(r"\$\{[A-Za-z_]\w{0,100}\}")
_ONLY_FOR_CALLS = (
    *("model", "api_key", "headers", "params", "stream", "limits", "price", "prompt"),
    *("usage_paths", "proxy"),
)
_NOT_FOR_JUDGES = ("prompt", "adapter")
_WHAT_IS_A_TEMPLATE = "Only a `prompt` and a custom `body` are templates."
_WHAT_IS_FILLED = (
    "Only an eval file fills in ${NAME}, and only in `url`, `model`, `api_key`, `headers`, "
    "`proxy`, `mcp` and the values of `labels`."
)


def on_model(spec: ModelSpec, endpoint: Endpoint | None, tasks: list[PlannedTask]) -> list[str]:
    model = PlannedModel(name=spec.name, endpoint=endpoint)
    as_called = filter(None, (task.endpoint_of(model) for task in tasks))
    notes = [note for each in as_called for note in _on_called_model(spec, each)]
    if endpoint is None:
        notes += _on_offline_model(spec)
    return [f"Model {spec.name}: {note}" for note in dict.fromkeys(notes)]


def on_judge(judge: PlannedJudge, model: ModelSpec, written: str | RubricSpec | None) -> list[str]:
    """`written` is the rubric as the user gave it."""
    notes = list(_on_called_model(model, judge.endpoint))
    for key in _written(model, _NOT_FOR_JUDGES):
        notes.append(f"a judge's `{key}` is not used; remove it, and instruct it in the `rubric`.")
    if model.capture:
        notes.append("nothing is kept of a judge's reply but its verdict; remove its `capture`.")
    if judge.per_turn and any(map(captured_name, places_read_by(judge))):
        notes.append(
            "every turn is held to what was captured last; to avoid that, drop `per_turn`."
        )
    if judge.rubric:
        notes += _on_rubric(judge, judge.rubric, written)
    return [f"Judge {model.name}: {note}" for note in notes]


def _on_rubric(
    judge: PlannedJudge, rubric: RubricSpec, written: str | RubricSpec | None
) -> Iterator[str]:
    wording = [rubric.persona, rubric.task, rubric.strategy, *(c.guide for c in rubric.criteria)]
    for found in _unfilled([*wording]):
        yield (
            f"the rubric's {found} is sent as it stands. The judge is shown the question, the "
            "reference and the answer anyway; name any other column in the rubric's `context`."
        )
    if isinstance(written, RubricSpec):
        if judge.mode == "compare" and _written(written, ("scale",)):
            yield "`mode: compare` gives no scores; remove the rubric's `scale`."
        elif written.scale != rubric.scale:
            yield (
                f"the rubric keeps its registered scale, {rubric.scale[0]:g} to "
                f"{rubric.scale[1]:g}. For 1 to 5, write it out with its `criteria`."
            )


def on_user(spec: UserSpec, model: ModelSpec, endpoint: Endpoint) -> list[str]:
    notes = list(_on_called_model(model, endpoint))
    for key in _written(model, (*_NOT_FOR_JUDGES, "capture")):
        notes.append(f"its model's `{key}` is not used; remove it.")
    if spec.stop is None:
        notes.append("it has no `stop`, so it talks until `max_calls` or a tool in `ends`.")
    elif spec.stop not in spec.prompt and "{{" not in spec.prompt:
        notes.append(f"its `prompt` never tells it to say {spec.stop}; add that.")
    return [f"User {model.name}: {note}" for note in notes]


def on_new_judge(judge: PlannedJudge) -> list[str]:
    """A rescore does not read the rows again, so it cannot tell whether they hold more."""
    rubric = judge.rubric
    if rubric is None or rubric.name != "faithfulness" or rubric.context:
        return []
    return [
        "The rubric faithfulness has no `context`. Unless the question holds all the material, "
        "write `rubric: {name: faithfulness, context: [COLUMN]}`."
    ]


def on_archives(spec: TaskSpec, archives: list[DatasetFile]) -> list[str]:
    if not archives or spec.fields.images:
        return []
    return [f"No image of {archives[0].name} is sent. Name their column in `fields.images`."]


def on_run(plan: Plan) -> list[str]:
    notes = [*_on_prompts(plan), *_on_spending(plan), *_on_conversations(plan), *_on_asking(plan)]
    for found in _unfilled([*plan.labels, *plan.labels.values(), plan.name, plan.output or ""]):
        notes.append(f"The run's name, labels or output keep {found} as it is. {_WHAT_IS_FILLED}")
    draws_examples = not plan.published and any(task.examples for task in plan.tasks)
    is_drawn = plan.sample or plan.stop or draws_examples or any(t.review for t in plan.tasks)
    if plan.seed and not is_drawn:
        notes.append("`seed` draws nothing in this run. To seed a model, write it in its `params`.")
    for number, gate in enumerate(plan.gates):
        if gate.margin and gate.not_worse_than is None:
            notes.append(f"Only `not_worse_than` takes a `margin`; remove it from gates[{number}].")
    for task in plan.tasks:
        if (task.fields.check or task.fields.check_type) and not task.has_hybrid:
            notes.append(f"No metric of task {task.name} reads its checks; add `hybrid`.")
    return notes


def _on_offline_model(spec: ModelSpec) -> Iterator[str]:
    for key in _written(spec, _ONLY_FOR_CALLS):
        yield f"it is offline and never called, so its `{key}` has no effect; remove it."
    sources = spec.answers.values() if isinstance(spec.answers, dict) else [spec.answers]
    registered = [source for source in sources if isinstance(source, RegisteredAnswers)]
    if any(source.dataset and source.model for source in registered):
        yield "`model` under `answers` is for a `run`; name a dataset's column in `field`."
    if all(isinstance(each, RegisteredAnswers) and each.run for each in sources):
        for key in _written(spec, ("field", "capture")):
            yield f"a run's answers have no columns, so `{key}` has no effect; remove it."


def _on_called_model(spec: ModelSpec, endpoint: Endpoint) -> Iterator[str]:
    sent: JsonValue = [spec.url, spec.model, spec.api_key, *spec.headers.values(), spec.params]
    for found in [*_unfilled(sent), *_unfilled(spec.body, _VARIABLE)]:
        advice = _WHAT_IS_FILLED if found.startswith("$") else _WHAT_IS_A_TEMPLATE
        yield f"{found} is sent as it stands. {advice}"
    protocol = protocol_for(endpoint)
    for header in protocol.headers("key").keys() - protocol.headers(None):
        if spec.api_key and header.lower() in map(str.lower, spec.headers):
            yield f"its {header} header is sent in place of its `api_key`; remove one of them."
    yield from protocol.doubts()
    if not protocol.sends_model and spec.model not in (None, spec.name):
        yield f"protocol {spec.protocol} does not send `model`; remove it, or put it in `params`."


def _on_prompts(plan: Plan) -> Iterator[str]:
    called = [model for model in plan.models if model.endpoint]
    asked = [(model, task, plan.prompt_for(model, task)) for model in called for task in plan.tasks]
    used = {template for *_, prompt in asked for template in _templates(prompt)}
    written = {"the run": plan.prompt}
    if plan.benchmark is None:
        written |= {f"task {task.name}": task.prompt for task in plan.tasks}
    of_presets = {text for preset in PRESETS.values() for text in (preset.prompt, preset.system)}
    for owner, prompt in written.items():
        if set(_templates(prompt)) - used - of_presets:
            why = "each model has one that comes first" if called else "no model is called"
            yield f"The `prompt` of {owner} is never sent, since {why}; remove it."
    for found in _unfilled([*sorted(used)], _VARIABLE):
        yield f"A prompt's {found} is sent as it stands. {_WHAT_IS_FILLED}"
    yield from dict.fromkeys(note for each in asked for note in _on_request(*each))


def _on_request(model: PlannedModel, task: PlannedTask, prompt: Prompt) -> Iterator[str]:
    assert model.endpoint
    templates = Templates.of(prompt, model.endpoint)
    body = f"The `body` of {model.name}"
    if model.endpoint.protocol == "custom":
        if templates.is_constant:
            yield f"{body} is the same for every row; put {{{{ prompt }}}} in it."
        for part, name in ((prompt.user, "prompt"), (prompt.system, "system")):
            if part is not None and not templates.has(name):
                yield f"{body} leaves out the prompt's part {{{{ {name} }}}}; add it."
    elif templates.is_constant:
        yield f"The `prompt` for task {task.name} is the same for every row; add {{{{ input }}}}."


def _on_conversations(plan: Plan) -> Iterator[str]:
    for task, model in product(plan.tasks, plan.models):
        on_task = f"On task {task.name}, {model.name}"
        if model.endpoint is None and (task.environment or task.user):
            yield f"{on_task} is offline, so it meets neither the `environment` nor the `user`."
        if model.endpoint is None and task.fields.turns and not model.has_transcripts:
            yield f"{on_task} has one answer, taken as the last reply. For all, use `transcript`."
        has_tools_alone = (task.tools or task.fields.tools) and not task.environment
        if model.endpoint and has_tools_alone and (task.fields.turns or task.user):
            yield f"{on_task} gets no further turn once it calls a tool; add an `environment`."
        if model.adapter and task.conversation:
            yield f"{on_task} has its `adapter` applied only where the last reply alone is scored."
        if model.endpoint and task.environment:
            names = Templates.of(Prompt(), model.endpoint).body_names
            if names is not None and "tools" not in names:
                yield f"{on_task} is not offered the tools. If it should be, add {{{{ tools }}}}."


def _on_asking(plan: Plan) -> Iterator[str]:
    calls_a_model = any(model.endpoint for model in plan.models)
    for task in plan.tasks if plan.benchmark is None else []:
        for key, value in (("params", task.params), ("examples", task.examples)):
            if value and not calls_a_model:
                yield f"No model is called, so the `{key}` of task {task.name} have no effect."
        if task.choices and task.params.keys() & {*OUTPUT_LIMITS, "temperature"}:
            yield f"With `choices` no answer is written, so task {task.name} needs no `params`."


def _on_spending(plan: Plan) -> Iterator[str]:
    called = {model.name: model.endpoint for model in plan.models if model.endpoint}
    if plan.reuse and not called:
        yield "`reuse` is for the answers of models that are called, and none is; remove it."
    called = dict(plan.called())
    if plan.budget and not called:
        yield "Nothing is called, so `budget` has no effect; remove it."
    for name, endpoint in called.items():
        if plan.budget and plan.budget.cost is not None and endpoint.price is None:
            yield f"`budget.cost` does not count the calls to {name}; give it a `price`."


def _written(spec: ModelSpec | RubricSpec, keys: tuple[str, ...]) -> list[str]:
    changed = spec.model_dump(include=set(keys), exclude_defaults=True)
    return [key for key in keys if changed.get(key) not in (None, {}, "")]


def _templates(prompt: Prompt) -> list[str]:
    return [template for template in (prompt.system, prompt.user) if template is not None]


def _unfilled(value: JsonValue, *patterns: re.Pattern[str]) -> list[str]:
    """The first few placeholders in the value. Nothing else of it is quoted: it may be secret."""
    found = (
        placeholder
        for text in texts_in(value)
        for pattern in patterns or (_VARIABLE, PLACEHOLDER)
        for placeholder in pattern.findall(text)
    )
    return list(dict.fromkeys(found))[:3]
