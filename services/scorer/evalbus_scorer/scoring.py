"""Every rule metric of a task over a chunk of answers. Whatever fails costs one sample's figure."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from numbers import Real
from typing import Any, NamedTuple, cast

from evalbus_scorer.cases import Case
from evalbus_scorer.execution.jobs import Sandbox, SandboxError
from evalbus_scorer.metrics.base import Asked, Metric, UnscorableError
from evalbus_scorer.metrics.bleu import BleuSample, common_signature
from evalbus_scorer.metrics.extraction import extracted
from evalbus_scorer.metrics.likelihood import choice_figures
from evalbus_scorer.metrics.references import check_turns, expected_by, is_scored
from evalbus_scorer.metrics.registry import find_metric
from evalbus_scorer.metrics.tool_calls import ToolUsage
from evalbus_scorer.metrics.written_calls import calls_in_text
from evalbus_shared.contracts.outputs import Answer, Failure, Score, ScoreChunk
from evalbus_shared.contracts.plan import CHOICES, VERIFY, PlannedMetric, PlannedTask
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.messages import say
from evalbus_shared.results.figures import (
    direction_of,
    ends_of,
    python_figure,
    range_of,
)
from evalbus_shared.results.scores import bounded, over_turns
from evalbus_shared.security import sandbox
from evalbus_shared.specs.judging import Language

_NOT_APPLICABLE = "not_applicable"  # the function that a metric in Python may have beside `score`
_MAX_FIGURES = 100
_MAX_NAME_LENGTH = 200
_MAX_VALUE = 1e100  # its square, which the statistics need, is still a float


class Scoring(NamedTuple):
    """What is the same for every answer of a task."""

    task: PlannedTask
    language: Language
    sandbox: Sandbox


def score_answers(scoring: Scoring, samples: list[Sample], answers: list[Answer]) -> ScoreChunk:
    by_position = {sample.position: sample for sample in samples}
    answered = [answer for answer in answers if answer.error is None]
    cases = [Case.of(by_position[answer.position], answer) for answer in answered]
    chunk = ScoreChunk(ids=[(answer.position, answer.repeat) for answer in answered])
    for planned in scoring.task.metrics:
        measure = _measure_turns if planned.per_turn else _measure_all
        scores = chunk.scores[planned.label] = list(map(bounded, measure(planned, scoring, cases)))
        if used := {score.signature for score in scores if score.signature}:
            chunk.signatures[planned.label] = common_signature(used)
    return chunk


def _measure_all(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Score]:
    extractions = (
        [_extract(planned.extract, case) for case in cases]
        if planned.extract is not None
        else cases
    )
    ready = [case for case in extractions if isinstance(case, Case)]
    if planned.name == VERIFY:
        found = [_users_figures(case.conversation and case.conversation.figures) for case in ready]
        measured: Iterator[Score] = iter(found)
    elif planned.name == CHOICES:
        measured = (Score(dict(choice_figures(case))) for case in ready)
    elif planned.adapter:
        measured = iter(_in_sandbox(planned, planned.adapter.source, ready))
    else:
        measured = iter(_by_function(planned, scoring, ready))
    return [
        _within_range(planned, next(measured)) if isinstance(each, Case) else Score(error=each)
        for each in extractions
    ]


def _measure_turns(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Score]:
    turns = [case.turns() for case in cases]
    measured = iter(_measure_all(planned, scoring, list(chain.from_iterable(turns))))
    counts = {info.name for info in planned.figures if info.kind == "count"}
    return [over_turns(list(islice(measured, len(each))), counts) for each in turns]


def _extract(pattern: str, case: Case) -> Case | Failure:
    try:
        return case._replace(
            reply=extracted(pattern, case.reply), messages=None if case.messages else case.messages
        )
    except UnscorableError as error:
        return Failure(cause=say("cause.function_failed", function="extract"), detail=str(error))


def _by_function(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Score]:
    metric = find_metric(planned.name)
    options = dict(metric.options.model_validate(planned.options))
    if "language" in options and options["language"] is None:
        options["language"] = scoring.language
    if metric.runs_code:
        options["sandbox"] = scoring.sandbox
    measured = [_measure(metric, options, scoring.task, case) for case in cases]
    if metric.figures:
        return measured
    return list(map(partial(_with_users_worst, planned), cases, measured))


def _measure(metric: Metric, options: dict[str, Any], task: PlannedTask, case: Case) -> Score:
    try:
        if case.turn and case.conversation:
            check_turns(metric, task, case.sample, case.conversation, case.turns_in_all)
            if not is_scored(metric, task, case.sample, case.turn):
                return Score(not_applicable=tuple(info.name for info in metric.figures))
        expected = expected_by(metric, task, case.sample, case.turn)
        result = metric.score(expected, _answer_for(metric, task, case), **options)
        if not metric.figures:
            not_applicable = getattr(metric.score, _NOT_APPLICABLE, None)
            return _users_figures(result, not_applicable and not_applicable(case.sample.row))
        if isinstance(result, BleuSample):
            return Score({**result.figures}, bleu=tuple(result.counts), signature=result.signature)
        measured = Score(
            {name: None if each is None else float(each) for name, each in result.items()}
        )
        if metric.not_applicable:
            asked = Asked(expected, options, case.sample.tools or task.tools)
            measured.not_applicable = tuple(metric.not_applicable(asked))
        if case.is_empty and _has_failed_to_answer(metric, expected, case):
            _give_the_worst(metric, measured)
    except UnscorableError as error:
        return _failed(say("cause.unscorable"), str(error))
    except SandboxError as error:
        return _failed(say("cause.sandbox_failed"), str(error))
    except Exception as error:  # a plug-in can raise anything
        detail = f"{type(error).__name__}: {error}"[:500]
        return _failed(say("cause.function_failed", function="score"), detail)
    return measured


def _failed(cause: str, detail: str) -> Score:
    return Score(error=Failure(cause=cause, detail=detail))


def _has_failed_to_answer(metric: Metric, expected: object, case: Case) -> bool:
    """For a case that is empty as text. It may still be an empty list, or equal its reference."""
    if case.reply.value == [] and (metric.answers_in_json or metric.reads_tool_calls):
        return False
    has_chosen_silence = not case.stopped_short and case.messages != []
    if has_chosen_silence and metric.expects_silence and metric.expects_silence(expected):
        return False
    return metric.reads_the_answer


def _give_the_worst(metric: Metric, measured: Score) -> None:
    # A metric that knows silence has figures that are about the other answers by definition.
    adds_figures = metric.expects_silence is None
    for info in metric.figures:
        is_due = adds_figures and info.name not in measured.not_applicable
        if direction_of(info) < 0 and info.name in measured.figures:
            # It names a fault, such as a timeout, so only gates and ranks take it as the worst.
            measured.empty += (info.name,)
        elif (is_due or info.name in measured.figures) and info.worst is not None:
            measured.figures[info.name] = info.worst


def _with_users_worst(planned: PlannedMetric, case: Case, measured: Score) -> Score:
    """An empty answer keeps the function's value only where nobody said which end is better."""
    if measured.error or not case.is_empty:
        return measured
    unstated = []
    for name, value in measured.figures.items():
        if value is None and name in measured.not_applicable:
            continue
        info = python_figure(planned, name)
        worst = ends_of(info)[0]
        if value is None or (info.better and info.worst is not None):
            measured.figures[name] = worst
        elif info.better:
            measured.figures[name] = (min if info.better == "higher" else max)(value, worst)
        if info.assumed or info.worst is None:
            unstated.append(name)
    measured.empty = tuple(unstated)
    return measured


def _answer_for(metric: Metric, task: PlannedTask, case: Case) -> str | ToolUsage:
    if metric.reads_tool_calls:
        calls = case.tool_calls_made() or calls_in_text(case.reply.text)
        return ToolUsage(calls, case.sample.tools or task.tools)
    # As text, an empty list is an empty answer. As JSON it says that there is nothing to find.
    return "[]" if metric.answers_in_json and case.reply.value == [] else case.reply.text


def _in_sandbox(planned: PlannedMetric, source: str, cases: list[Case]) -> list[Score]:
    results = sandbox.call_each(source, "score", [(c.sample.row, c.reply.text) for c in cases])
    left_out: list[sandbox.Returned] = [None] * len(cases)
    if sandbox.defines(source, _NOT_APPLICABLE):
        left_out = sandbox.call_each(source, _NOT_APPLICABLE, [[c.sample.row] for c in cases])
    measured = map(_users_figures, results, left_out)
    return list(map(partial(_with_users_worst, planned), cases, measured))


def _users_figures(result: object, not_applicable: object = None) -> Score:
    """A lone number is the figure `score`, and None leaves a figure out."""
    for returned in (result, not_applicable):
        if isinstance(returned, Failure):
            return Score(error=returned)
    names = not_applicable or []
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return _bad_result(say("metric.list_of_names"), names, _NOT_APPLICABLE)
    named = {"score": result} if isinstance(result, Real) else result
    if not isinstance(named, Mapping) or len(named) > _MAX_FIGURES:
        return _bad_result(say("metric.named_numbers", limit=_MAX_FIGURES), result)
    figures: dict[str, float | None] = {}
    for name, value in named.items():
        if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME_LENGTH:
            return _bad_result(say("metric.short_names", limit=_MAX_NAME_LENGTH), name)
        is_number = isinstance(value, Real) and -_MAX_VALUE < cast(float, value) < _MAX_VALUE
        if value is not None and not is_number:
            return _bad_result(say("metric.finite_number", name=name), value)
        figures[name] = None if value is None else float(value)
    return Score(figures, not_applicable=tuple(names[:_MAX_FIGURES]))


def _bad_result(wanted: str, found: object, function: str = "score") -> Score:
    detail = say("metric.bad_result", wanted=wanted, found=repr(found)[:100])
    return _failed(say("cause.function_failed", function=function), detail)


def _within_range(planned: PlannedMetric, score: Score) -> Score:
    if planned.range is None:
        return score
    for name, value in score.figures.items():
        ends = range_of(planned, name)
        if ends and value is not None and not ends[0] <= value <= ends[1]:
            detail = say("metric.out_of_range", name=name, value=value, low=ends[0], high=ends[1])
            return _failed(say("cause.out_of_range"), detail)
    return score
