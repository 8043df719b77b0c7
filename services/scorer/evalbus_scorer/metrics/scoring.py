"""Every rule metric of a task over a chunk of answers. Whatever fails costs one sample's figure."""

from itertools import chain, islice
from typing import Any, NamedTuple

from evalbus_scorer.metrics.base import Asked, Metric, UnscorableError, failed
from evalbus_scorer.metrics.execution.jobs import Sandbox, SandboxAwayError, SandboxError
from evalbus_scorer.metrics.functions import adapters_scores
from evalbus_scorer.metrics.references import check_turns, expected_by, is_scored
from evalbus_scorer.metrics.registry import metric_of
from evalbus_shared.domain.figures import direction_of
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Score
from evalbus_shared.domain.own_scores import on_its_scale
from evalbus_shared.domain.plan import PlannedMetric, PlannedTask
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scores import bounded, over_turns
from evalbus_shared.domain.specs.judging import Language
from evalbus_shared.domain.text.cases import Case, mention_the_cut, why_empty
from evalbus_shared.domain.text.extraction import extracted_case, note_extracted

with lazy_imports():
    from evalbus_scorer.metrics.tool_calls import ToolUsage


class Scoring(NamedTuple):
    """What is the same for every answer of a task."""

    task: PlannedTask
    language: Language
    sandbox: Sandbox


def score_answers(
    scoring: Scoring, samples: list[Sample], answers: list[Answer]
) -> dict[str, list[Score]]:
    """By label, a score for each of the answers, none of which has an error."""
    by_position = {sample.position: sample for sample in samples}
    cases = [Case.of(by_position[answer.position], answer) for answer in answers]
    scores = {}
    for planned in scoring.task.rules:
        score_all = _score_turns if planned.per_turn else _score_all
        scores[planned.label] = list(map(bounded, score_all(planned, scoring, cases)))
    return scores


def _score_turns(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Score]:
    turns = [case.turns() for case in cases]
    scores = iter(_score_all(planned, scoring, list(chain.from_iterable(turns))))
    counts = {info.name for info in planned.figures if info.kind == "count"}
    return [over_turns(list(islice(scores, len(each))), counts) for each in turns]


def _score_all(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Score]:
    if planned.extract is None:
        return _scores(planned, scoring, cases)
    parts = [extracted_case(planned.extract, case) for case in cases]
    of_parts = iter(_scores(planned, scoring, [part for part in parts if isinstance(part, Case)]))
    scores = [next(of_parts) if isinstance(part, Case) else part for part in parts]
    for case, part, score in zip(cases, parts, scores, strict=True):
        note_extracted(case, part, score)
    return scores


def _scores(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Score]:
    if planned.adapter:
        scores, reads_the_answer = adapters_scores(planned.adapter.source, cases), True
    else:
        metric = metric_of(planned)
        options = _options(metric, planned, scoring)
        scores = [_score(metric, options, scoring.task, case) for case in cases]
        if metric.figures:
            return scores
        reads_the_answer = metric.reads_the_answer
    return [
        on_its_scale(planned, *each, reads_the_answer) for each in zip(cases, scores, strict=True)
    ]


def _options(metric: Metric, planned: PlannedMetric, scoring: Scoring) -> dict[str, Any]:
    options = dict(metric.options.model_validate(planned.options))
    if "language" in options and options["language"] is None:
        options["language"] = scoring.language
    if metric.runs_code:
        options["sandbox"] = scoring.sandbox
    return options


def _failure(error: Exception) -> Score:
    if isinstance(error, UnscorableError):
        return failed(say("cause.unscorable"), str(error))
    if isinstance(error, SandboxError):
        return failed(say("cause.sandbox_failed"), str(error))
    detail = f"{type(error).__name__}: {error}"[:500]
    return failed(say("cause.function_failed", function="score"), detail)


def _score(metric: Metric, options: dict[str, Any], task: PlannedTask, case: Case) -> Score:
    try:
        if case.turn and case.conversation:
            check_turns(metric, task, case.sample, case.conversation, case.turns_in_all)
            if not is_scored(metric, task, case.sample, case.turn):
                return Score(not_applicable=tuple(info.name for info in metric.figures))
        expected = (
            expected_by(metric, task, case.sample, case.turn) if metric.expects != "case" else case
        )
        score = metric.score(expected, _answer_for(metric, task, case), **options)
        if metric.not_applicable:
            asked = Asked(expected, options, case.sample.tools or task.tools)
            score.not_applicable = tuple(metric.not_applicable(asked))
    except SandboxAwayError:
        raise
    except Exception as error:  # a plug-in can raise anything
        return _failure(error)
    if metric.figures and metric.reads_the_answer:
        if case.is_empty and _has_failed_to_answer(metric, expected, case):
            _give_the_worst(metric, case, score)
        if case.truncated and score.cause:
            mention_the_cut(score)
    return score


def _answer_for(metric: Metric, task: PlannedTask, case: Case) -> "str | ToolUsage":
    if metric.reads_tool_calls:
        return ToolUsage(case.reply, case.messages or [], case.sample.tools or task.tools)
    if metric.searches:
        return case.all_it_says
    # As text, an empty list is an empty answer. As JSON it says that there is nothing to find.
    return "[]" if metric.answers_in_json and case.reply.value == [] else case.reply.text


def _has_failed_to_answer(metric: Metric, expected: object, case: Case) -> bool:
    """For a case that is empty as text. It may still be an empty list, or equal its reference."""
    if case.reply.value == [] and (metric.answers_in_json or metric.reads_tool_calls):
        return False
    has_chosen_silence = not case.stopped_short and case.messages != []
    return not (has_chosen_silence and metric.expects_silence and metric.expects_silence(expected))


def _give_the_worst(metric: Metric, case: Case, score: Score) -> None:
    # A metric that knows silence has figures that are about the other answers by definition.
    adds_figures = metric.expects_silence is None
    for info in metric.figures:
        is_due = adds_figures and info.name not in score.not_applicable
        if direction_of(info) < 0 and info.name in score.figures:
            # It names a fault, such as a timeout, so only gates and ranks take it as the worst.
            score.empty += (info.name,)
        elif (is_due or info.name in score.figures) and info.worst is not None:
            score.figures[info.name] = info.worst
    if score.figures:
        score.cause, score.reason = why_empty(case)
