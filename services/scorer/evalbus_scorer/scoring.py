"""Every rule metric of a task over a chunk of answers. Whatever fails costs one sample's figure."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from numbers import Real
from statistics import fmean
from typing import NamedTuple, cast

from evalbus_scorer.cases import Case
from evalbus_scorer.execution.jobs import Sandbox, SandboxError
from evalbus_scorer.metrics.base import Figures, Metric, UnscorableError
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
from evalbus_shared.results.figures import MOST_TURNS_LISTED, range_of, turn_name
from evalbus_shared.security import sandbox
from evalbus_shared.specs.judging import Language

Measurement = Figures | BleuSample | Failure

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
    scores = list(map(_blank, answered))
    signatures = {}
    for planned in scoring.task.metrics:
        measure = _measure_turns if planned.per_turn else _measure_all
        measurements = measure(planned, scoring, cases)
        for score, measurement in zip(scores, measurements, strict=True):
            _record(score, planned.label, measurement)
        if used := {each.signature for each in measurements if isinstance(each, BleuSample)}:
            signatures[planned.label] = common_signature(used)
    return ScoreChunk(scores=scores, signatures=signatures)


def _blank(answer: Answer) -> Score:
    return Score(position=answer.position, repeat=answer.repeat, figures={}, bleu={}, errors={})


def _measure_all(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Measurement]:
    extractions = (
        [_extract(planned.extract, case) for case in cases]
        if planned.extract is not None
        else cases
    )
    ready = [case for case in extractions if isinstance(case, Case)]
    if planned.name == VERIFY:
        found = [_users_figures(case.conversation and case.conversation.figures) for case in ready]
        measured: Iterator[Measurement] = iter(found)
    elif planned.name == CHOICES:
        measured = map(choice_figures, ready)
    elif planned.adapter:
        measured = iter(_in_sandbox(planned.adapter.source, ready))
    else:
        measured = iter(_by_function(planned, scoring, ready))
    return [
        _within_range(planned, next(measured)) if isinstance(each, Case) else each
        for each in extractions
    ]


def _measure_turns(
    planned: PlannedMetric, scoring: Scoring, cases: list[Case]
) -> list[Measurement]:
    turns = [case.turns() for case in cases]
    measured = iter(_measure_all(planned, scoring, list(chain.from_iterable(turns))))
    counts = {info.name for info in planned.figures if info.kind == "count"}
    return [_over_turns(list(islice(measured, len(each))), counts) for each in turns]


def _over_turns(turns: list[Measurement], counts: set[str]) -> Measurement:
    """Each figure's mean, or the sum of a count, and then each turn's own."""
    values: dict[str, list[float]] = defaultdict(list)
    of_turns: Figures = {}
    for turn, figures in enumerate(turns, start=1):
        if not isinstance(figures, dict):
            return figures
        for name, value in figures.items():
            values[name].append(value)
            if turn <= MOST_TURNS_LISTED:
                of_turns[turn_name(name, turn)] = value
    whole = {name: sum(each) if name in counts else fmean(each) for name, each in values.items()}
    return whole | of_turns


def _extract(pattern: str, case: Case) -> Case | Failure:
    try:
        return case._replace(
            reply=extracted(pattern, case.reply), messages=None if case.messages else case.messages
        )
    except UnscorableError as error:
        return Failure(cause=say("cause.function_failed", function="extract"), detail=str(error))


def _by_function(planned: PlannedMetric, scoring: Scoring, cases: list[Case]) -> list[Measurement]:
    metric = find_metric(planned.name)
    options = dict(metric.options.model_validate(planned.options))
    if "language" in options and options["language"] is None:
        options["language"] = scoring.language
    if metric.runs_code:
        options["sandbox"] = scoring.sandbox
    score = partial(metric.score, **options)
    return [_measure(metric, score, scoring.task, case) for case in cases]


def _measure(
    metric: Metric, score: Callable[[object, object], Measurement], task: PlannedTask, case: Case
) -> Measurement:
    try:
        if case.turn and case.conversation:
            check_turns(metric, task, case.sample, case.conversation, case.turns_in_all)
            if not is_scored(metric, task, case.sample, case.turn):
                return {}
            if case.is_unreached and metric.figures:  # Saying nothing must not count as right.
                return {info.name: info.worst for info in metric.figures if info.worst is not None}
        expected = expected_by(metric, task, case.sample, case.turn)
        measurement = score(expected, _answer_for(metric, task, case))
    except UnscorableError as error:
        return Failure(cause=say("cause.unscorable"), detail=str(error))
    except SandboxError as error:
        return Failure(cause=say("cause.sandbox_failed"), detail=str(error))
    except Exception as error:  # a plug-in can raise anything
        return Failure(
            cause=say("cause.function_failed", function="score"),
            detail=f"{type(error).__name__}: {error}"[:500],
        )
    return measurement if metric.figures else _users_figures(measurement)


def _answer_for(metric: Metric, task: PlannedTask, case: Case) -> str | ToolUsage:
    if metric.reads_tool_calls:
        calls = case.tool_calls_made() or calls_in_text(case.reply.text)
        return ToolUsage(calls, case.sample.tools or task.tools)
    # As text, an empty list is an empty answer. As JSON it says that there is nothing to find.
    return "[]" if metric.answers_in_json and case.reply.value == [] else case.reply.text


def _in_sandbox(source: str, cases: list[Case]) -> list[Measurement]:
    calls = [(case.sample.row, case.reply.text) for case in cases]
    results = sandbox.call_each(source, "score", calls)
    return [result if isinstance(result, Failure) else _users_figures(result) for result in results]


def _users_figures(result: object) -> Figures | Failure:
    """A lone number is the figure `score`, and None leaves a figure out."""
    named = {"score": result} if isinstance(result, Real) else result
    if not isinstance(named, Mapping) or len(named) > _MAX_FIGURES:
        return _bad_result(say("metric.named_numbers", limit=_MAX_FIGURES), result)
    figures = {}
    for name, value in named.items():
        if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME_LENGTH:
            return _bad_result(say("metric.short_names", limit=_MAX_NAME_LENGTH), name)
        if isinstance(value, Real) and -_MAX_VALUE < cast(float, value) < _MAX_VALUE:
            figures[name] = float(value)
        elif value is not None:
            return _bad_result(say("metric.finite_number", name=name), value)
    return figures


def _bad_result(wanted: str, found: object) -> Failure:
    return Failure(
        cause=say("cause.function_failed", function="score"),
        detail=say("metric.bad_result", wanted=wanted, found=repr(found)[:100]),
    )


def _within_range(planned: PlannedMetric, measurement: Measurement) -> Measurement:
    if planned.range is None or not isinstance(measurement, dict):
        return measurement
    for name, value in measurement.items():
        if (ends := range_of(planned, name)) and not ends[0] <= value <= ends[1]:
            detail = say("metric.out_of_range", name=name, value=value, low=ends[0], high=ends[1])
            return Failure(cause=say("cause.out_of_range"), detail=detail)
    return measurement


def _record(score: Score, label: str, measurement: Measurement) -> None:
    if isinstance(measurement, Failure):
        score.errors[label] = measurement
        return
    if isinstance(measurement, BleuSample):
        score.bleu[label] = measurement.counts
        measurement = measurement.figures
    if measurement:
        score.figures[label] = {name: float(value) for name, value in measurement.items()}
