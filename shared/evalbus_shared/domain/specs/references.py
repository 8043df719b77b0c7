"""The registered things that a spec names."""

from collections.abc import Iterator

from pydantic import BaseModel

from evalbus_shared.domain.specs.judging import JudgeSpec, LabelledJudgeSpec, ReviewSpec, RubricSpec
from evalbus_shared.domain.specs.models import RegisteredAnswers
from evalbus_shared.domain.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.domain.specs.tasks import ExamplesSpec, TaskSpec, UserSpec

# A kind's noun, or `run` or `member`, and a name.
Reference = tuple[str, str]


def references_in(value: object) -> Iterator[Reference]:
    """At any depth."""
    if isinstance(value, BaseModel):
        yield from _named_by(value)
        value = dict(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from references_in(inner)


def _named_by(part: BaseModel) -> list[Reference]:
    match part:
        case PromptSpec(is_reference=True, name=str(name)):
            return [("prompt", name)]
        case AdapterSpec(source=None, name=str(name)):
            return [("adapter", name)]
        case RubricSpec(criteria=[]):
            return [("rubric", part.name)]
        case RegisteredAnswers(run=str(run)):
            return [("run", run)]
        case RegisteredAnswers() | TaskSpec() | ExamplesSpec() if part.dataset:
            return [("dataset", part.dataset.partition("@")[0])]
        case UserSpec():
            return _by_name("model", part.model)
        case JudgeSpec():
            return _by_name("model", part.model) + _by_name("rubric", part.rubric)
        case LabelledJudgeSpec():
            rubric = (part.rubric or "correctness") if part.method == "rubric" else None
            return _by_name("model", *part.members) + _by_name("rubric", rubric)
        case ReviewSpec():
            return _by_name("member", *part.reviewers)
    return []


def _by_name(kind: str, *choices: object) -> list[Reference]:
    return [(kind, choice) for choice in choices if isinstance(choice, str)]
