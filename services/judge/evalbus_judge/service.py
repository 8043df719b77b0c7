"""The judge service: checks and previews rubrics, and has a model judge answers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalbus_judge.judge_step import GRADERS, judge_step
from evalbus_judge.presets import preset_rubrics
from evalbus_judge.prompts import JudgePrompt
from evalbus_judge.rubrics import completed
from evalbus_judge.wording import WORDING
from evalbus_shared.calling_steps import calling_worker
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.outputs import Answer, Captured
from evalbus_shared.domain.scoring import CheckRubric, ListPresetRubrics, PreviewJudgePrompt
from evalbus_shared.domain.specs.judging import GradingSpec, Language, RubricSpec
from evalbus_shared.domain.steps import Stage
from evalbus_shared.domain.text.grading import check_wording, places_in
from evalbus_shared.domain.text.jsonpaths import NoMatchError, captured_name
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.runtime.rpc import answering


@asynccontextmanager
async def running(backends: Backends) -> AsyncIterator[None]:
    async with (
        answering(backends.bus, check_rubric, list_presets, preview_prompt),
        calling_worker(backends, Stage.JUDGE, judge_step),
    ):
        yield


async def check_rubric(request: CheckRubric) -> dict[Language, RubricSpec]:
    return {language: completed(request.rubric, language, request.place) for language in WORDING}


async def list_presets(request: ListPresetRubrics) -> list[RubricSpec]:
    return list(preset_rubrics(request.language).values())


async def preview_prompt(request: PreviewJudgePrompt) -> list[ChatMessage]:
    try:
        if request.grading:
            return _by_method(request, request.grading)
        prompt = JudgePrompt(completed(request.rubric, request.language, "rubric"), request.mode)
        texts = [request.answer, request.other_answer][: 1 if request.mode == "score" else 2]
        answers = [_example(text, request.rubric.context) for text in texts]
        return prompt.messages(request.sample, answers)
    except NoMatchError as error:
        place = "context" if request.grading else "rubric.context"
        raise InvalidInputError(str(error), place) from None


def _by_method(request: PreviewJudgePrompt, grading: GradingSpec) -> list[ChatMessage]:
    check_wording(grading, "")
    answer = _example(request.answer, places_in(grading))
    sample, wording = request.sample.for_answer(answer), WORDING[request.language]
    return GRADERS[grading.method].messages(grading, sample, answer, wording)


def _example(text: str, places: list[str]) -> Answer:
    """No model has answered, so each captured value is shown by its name."""
    captured: Captured = {name: f"({name})" for name in map(captured_name, places) if name}
    return Answer(position=0, text=text, captured=captured)
