"""Every rule metric of a task over a chunk of answers. Whatever fails costs one sample's figure."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import NamedTuple, cast

from evalbus_scorer.metrics.base import Figures, Metric, UnscorableError
from evalbus_scorer.metrics.bleu import BleuSample, common_signature
from evalbus_scorer.metrics.extraction import extracted
from evalbus_scorer.metrics.references import expected_by
from evalbus_scorer.metrics.registry import find_metric
from evalbus_shared.contracts.outputs import Answer, Failure, Score, ScoreChunk
from evalbus_shared.contracts.plan import PlannedMetric, PlannedTask
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.results.figures import range_of
from evalbus_shared.security import sandbox
from evalbus_shared.specs.judging import Language
from evalbus_shared.text.replies import Reply

Measurement = Figures | BleuSample | Failure

_MAX_FIGURES = 100
_MAX_NAME_LENGTH = 200
_MAX_VALUE = 1e100  # its square, which the statistics need, is still a float


class _Case(NamedTuple):
    sample: Sample
    reply: Reply
    score: Score


def score_answers(
    task: PlannedTask, language: Language, samples: list[Sample], answers: list[Answer]
) -> ScoreChunk:
    by_position = {sample.position: sample for sample in samples}
    cases = [
        _Case(
            by_position[answer.position].for_answer(answer),
            Reply(answer.text, value=answer.value),
            _blank(answer),
        )
        for answer in answers
        if answer.error is None
    ]
    signatures = {}
    for planned in task.metrics:
        ready = _extract(planned, cases)
        if planned.adapter is None:
            measurements = _by_function(planned, task, language, ready)
        else:
            measurements = _in_sandbox(planned.adapter.source, ready)
        for case, measurement in zip(ready, measurements, strict=True):
            _record(case.score, planned.label, _within_range(planned, measurement))
        if used := {
            measurement.signature
            for measurement in measurements
            if isinstance(measurement, BleuSample)
        }:
            signatures[planned.label] = common_signature(used)
    return ScoreChunk(scores=[case.score for case in cases], signatures=signatures)


def _blank(answer: Answer) -> Score:
    return Score(position=answer.position, repeat=answer.repeat, figures={}, bleu={}, errors={})


def _extract(planned: PlannedMetric, cases: list[_Case]) -> list[_Case]:
    if planned.extract is None:
        return cases
    ready = []
    for case in cases:
        try:
            ready.append(case._replace(reply=extracted(planned.extract, case.reply)))
        except UnscorableError as error:
            case.score.errors[planned.label] = Failure(cause="extract failed", detail=str(error))
    return ready


def _by_function(
    planned: PlannedMetric, task: PlannedTask, language: Language, cases: list[_Case]
) -> list[Measurement]:
    metric = find_metric(planned.name)
    options = dict(metric.options.model_validate(planned.options))
    if "language" in options and options["language"] is None:
        options["language"] = language
    score = partial(metric.score, **options)
    return [_measure(metric, score, task, case) for case in cases]


def _measure(
    metric: Metric, score: Callable[[object, str], Measurement], task: PlannedTask, case: _Case
) -> Measurement:
    # As text, an empty list is an empty answer. As JSON it says that there is nothing to find.
    answer = "[]" if metric.answers_in_json and case.reply.value == [] else case.reply.text
    try:
        measurement = score(expected_by(metric, task, case.sample), answer)
    except UnscorableError as error:
        return Failure(cause="cannot be scored", detail=str(error))
    except Exception as error:  # a plug-in can raise anything
        return Failure(cause="score failed", detail=f"{type(error).__name__}: {error}"[:500])
    return measurement if metric.figures else _users_figures(measurement)


def _in_sandbox(source: str, cases: list[_Case]) -> list[Measurement]:
    calls = [(case.sample.row, case.reply.text) for case in cases]
    results = sandbox.call_each(source, "score", calls)
    return [result if isinstance(result, Failure) else _users_figures(result) for result in results]


def _users_figures(result: object) -> Figures | Failure:
    """A lone number is the figure `score`, and None leaves a figure out."""
    named = {"score": result} if isinstance(result, Real) else result
    if not isinstance(named, Mapping) or len(named) > _MAX_FIGURES:
        return _bad_result(f'up to {_MAX_FIGURES} named numbers, such as {{"exact": 1}}', result)
    figures = {}
    for name, value in named.items():
        if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME_LENGTH:
            return _bad_result(f"names of 1 to {_MAX_NAME_LENGTH} characters", name)
        if isinstance(value, Real) and -_MAX_VALUE < cast(float, value) < _MAX_VALUE:
            figures[name] = float(value)
        elif value is not None:
            return _bad_result(f"a finite number for '{name}'", value)
    return figures


def _bad_result(wanted: str, found: object) -> Failure:
    return Failure(cause="score failed", detail=f"it must return {wanted}, not {found!r:.100}")


def _within_range(planned: PlannedMetric, measurement: Measurement) -> Measurement:
    if planned.range is None or not isinstance(measurement, dict):
        return measurement
    for name, value in measurement.items():
        if (ends := range_of(planned, name)) and not ends[0] <= value <= ends[1]:
            detail = f"'{name}' is {value:g}, and `range` is {ends[0]:g} to {ends[1]:g}"
            return Failure(cause="score out of range", detail=detail)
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
