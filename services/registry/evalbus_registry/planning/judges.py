"""Freezes a task's judges: each model with its rubric or its method."""

from collections.abc import Mapping

from evalbus_registry.catalogue.secrets import MaskedModel, digest
from evalbus_registry.planning import notes
from evalbus_registry.planning.parts import PartResolver, check_column, refuse_traces
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import CONVERSATION, member_figure
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import ENVIRONMENT, Source
from evalbus_shared.domain.plan import JUDGE, PlannedJudge, PlannedTask
from evalbus_shared.domain.scoring import CheckRubric
from evalbus_shared.domain.specs.base import carry
from evalbus_shared.domain.specs.evals import TaskRescore
from evalbus_shared.domain.specs.judging import (
    METHODS,
    AnyJudgeSpec,
    GradingSpec,
    Language,
    RubricSpec,
    judges_in,
)
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.tasks import TaskSpec
from evalbus_shared.domain.text.grading import check_wording
from evalbus_shared.platform.runtime.rpc import ask

RESERVED_LABELS = (JUDGE, "review", "model")

_NOT_FOR_JUDGES = (*RESERVED_LABELS, CONVERSATION, ENVIRONMENT, Source.USER, "usage")
_EMBEDDINGS = "embeddings"


async def plan_judges(
    parts: PartResolver,
    written: TaskSpec | TaskRescore,
    scope: str,
    place: str,
    inline: Mapping[str, MaskedModel],
) -> list[PlannedJudge]:
    """One for each model of the task's `judge` and `judges`. `give_ids` completes them."""
    judges: list[PlannedJudge] = []
    for key, spec in judges_in(written.judge, written.judges):
        here, taken = f"{place}.{key}", (*_NOT_FOR_JUDGES, *(each.label for each in judges))
        if spec is not written.judge and spec.label in taken:
            problem = say("plan.judge_label_taken", label=spec.label)
            raise InvalidInputError(problem, f"{here}.label")
        judges += await _plan_panel(parts, spec, scope, here, inline)
    return judges


async def keep_credential(
    parts: PartResolver, judge: PlannedJudge, earlier: list[PlannedJudge]
) -> None:
    """A rescore may write out a registered model as the run has it. It then stays that model."""
    own = judge.endpoint
    written = next((new for new in parts.credentials if new.reference == own.credential), None)
    if written is None:
        return
    for old in (each.endpoint for each in earlier if each.name == judge.name):
        is_same = old.model_copy(update={"credential": own.credential}) == own
        if is_same and await parts.catalogue.credentials.behind(old) == written.credential:
            judge.endpoint = old


def part_of(label: str, model: ModelSpec) -> str:
    """Tells an inline judge from all else that its task calls, as in a credential's name."""
    return "" if label == JUDGE else f"judges/{digest(label, model.name)}/"


def check_judges(task: PlannedTask, place: str) -> None:
    for label, panel in task.panels().items():
        if any(metric.label == label for metric in task.metrics):
            problem = say("plan.judge_named_as_metric", label=label)
            raise InvalidInputError(problem, f"{place}.judges")
        rubric = panel[0].rubric
        own = {"agreement", *map(member_figure, panel)} if len(panel) > 1 else set()
        for name in own.intersection(each.name for each in (rubric.criteria if rubric else [])):
            problem = say("plan.criterion_named_as_figure", label=label, name=name)
            raise InvalidInputError(problem, f"{place}.judges")


def refuse_embeddings(endpoint: Endpoint | None, place: str) -> None:
    if endpoint and endpoint.protocol == _EMBEDDINGS:
        problem = say("plan.embeddings_write_nothing")
        raise InvalidInputError(problem, place)


async def _plan_panel(
    parts: PartResolver,
    spec: AnyJudgeSpec,
    scope: str,
    place: str,
    inline: Mapping[str, MaskedModel],
) -> list[PlannedJudge]:
    grading, rubrics = spec.alone(), {}
    if grading:
        _check_grading(grading, place)
    else:
        rubrics = await _rubrics(parts, spec.rubric or "correctness", f"{place}.rubric")
    panel = []
    for number, choice in enumerate(spec.members):
        here = f"{place}.{spec.place_of(number)}"
        refuse_traces(choice, here)
        part = part_of(spec.label, choice) if isinstance(choice, ModelSpec) else ""
        model = inline.get(part) if isinstance(choice, ModelSpec) else None
        model = model or await parts.model(choice, scope + part, here)
        is_embedding = grading is not None and METHODS[grading.method].embeds
        judge = carry(
            spec,
            PlannedJudge,
            label=spec.label,
            name=model.spec.name,
            endpoint=_endpoint_of(model, is_embedding, here),
            rubrics=rubrics,
            grading=grading,
        )
        judge.notes = notes.on_judge(judge, model.spec, spec.rubric)
        panel.append(judge)
    return panel


def _endpoint_of(model: MaskedModel, is_embedding: bool, place: str) -> Endpoint:
    if model.endpoint is None:
        raise InvalidInputError(say("plan.offline_judge"), place)
    if model.endpoint.function:
        raise InvalidInputError(say("function.is_no_helper"), place)
    if not is_embedding:
        refuse_embeddings(model.endpoint, place)
    elif model.endpoint.protocol != _EMBEDDINGS:
        raise InvalidInputError(
            say("plan.similarity_needs_embeddings", protocol=_EMBEDDINGS), place
        )
    return model.endpoint


def _check_grading(grading: GradingSpec, place: str) -> None:
    check_wording(grading, f"{place}.")
    for number, column in enumerate(grading.context):
        check_column(column, f"{place}.context[{number}]")


async def _rubrics(
    parts: PartResolver, choice: str | RubricSpec, place: str
) -> dict[Language, RubricSpec]:
    """A name means the workspace's own rubric if there is one. The judge knows the presets."""
    rubric = RubricSpec(name=choice) if isinstance(choice, str) else choice
    collection = parts.catalogue.rubrics
    if not rubric.criteria and await collection.find(parts.workspace, rubric.name):
        registered = await parts.registered(collection, rubric.name, place)
        rubric = registered.spec.model_copy(update=rubric.model_dump(exclude_defaults=True))
    return await ask(parts.backends.bus, CheckRubric(rubric=rubric, place=place))
