"""Every metric by name: the built-in ones, and those of installed packages."""

from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

from pydantic_core import to_jsonable_python

from evalbus_scorer.metrics import overlap
from evalbus_scorer.metrics.base import FAIL, PASS, Metric
from evalbus_scorer.metrics.cells import accepted_texts, accepted_wordings, texts_in
from evalbus_scorer.metrics.functions import giving_scores, verified
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import CHOICES, VERIFY, FigureInfo, PlannedMetric
from evalbus_shared.domain.scoring import MetricInfo
from evalbus_shared.domain.specs.base import suggest

with lazy_imports():
    from evalbus_scorer.metrics.bbh import bbh
    from evalbus_scorer.metrics.code import code
    from evalbus_scorer.metrics.hybrid import hybrid, left_to_the_judge
    from evalbus_scorer.metrics.ifeval import ifeval, instructions_in
    from evalbus_scorer.metrics.intelliqa import (
        intelliqa_answer,
        intelliqa_keypoint,
        is_blank,
        of_the_other_rows,
        read_keypoints,
    )
    from evalbus_scorer.metrics.letters import accepted_letters, choice
    from evalbus_scorer.metrics.likelihood import likeliest
    from evalbus_scorer.metrics.long_bench import long_bench
    from evalbus_scorer.metrics.matching import contains, not_contains, regex
    from evalbus_scorer.metrics.maths import accepted_formulas, math
    from evalbus_scorer.metrics.numbers import accepted_quantities, number
    from evalbus_scorer.metrics.retrieval import (
        check_citations,
        check_retrieval,
        citations,
        retrieval,
        without_relevant_ids,
    )
    from evalbus_scorer.metrics.schemas import json_schema, validator_in
    from evalbus_scorer.metrics.structures import kbqa_intent, model_ie, read_entities, read_intents
    from evalbus_scorer.metrics.suites import suite_in
    from evalbus_scorer.metrics.tool_calls import expected_calls, tool_calls, without_calls_to_check

ENTRY_POINT_GROUP = "evalbus.metrics"


def _shares(*names: str) -> list[FigureInfo]:
    return [FigureInfo(name=name, kind="share", worst=0, best=1) for name in names]


def _means(*names: str) -> list[FigureInfo]:
    return [FigureInfo(name=name, worst=0, best=1) for name in names]


_ACCURACY = _shares("accuracy")
_PASSED = _shares("passed")
_UNREAD = FigureInfo(name="unread", kind="share", worst=1, best=0)
_ANSWERING = [
    FigureInfo(name="sample_num", kind="count"),
    FigureInfo(name="answer_num", kind="count"),
    FigureInfo(name="average_ans_len"),
    *_shares("model_predicts_no_answer", "ground_truth_no_answer"),
    FigureInfo(name="reject_rate", kind="share", worst=1, best=0),
]

BUILT_IN = {
    "accuracy": Metric(overlap.accuracy, _ACCURACY, overlap.exact_texts),
    "contains": Metric(contains, _PASSED, accepted_texts, own_reference="values", searches=True),
    "not_contains": Metric(
        not_contains, _PASSED, accepted_texts, own_reference="values", searches=True
    ),
    "regex": Metric(regex, _PASSED, expects="row", is_slow=True, searches=True),
    "f1": Metric(overlap.f1, _means("f1", "precision", "recall"), accepted_wordings),
    "rouge": Metric(overlap.rouge, _means("rouge_1", "rouge_2", "rouge_l"), accepted_wordings),
    "bleu": Metric(
        overlap.bleu,
        [FigureInfo(name="bleu", kind="bleu", worst=0, best=1)],
        accepted_wordings,
        has_turns=False,
    ),
    "choice": Metric(choice, [*_ACCURACY, _UNREAD], accepted_letters),
    "number": Metric(number, [*_ACCURACY, _UNREAD], accepted_quantities),
    "intelliqa_keypoint": Metric(
        intelliqa_keypoint,
        [*_shares("acc", "model_predicts_an_answer", "ground_truth_have_an_answer"), *_ANSWERING],
        read_keypoints,
        column="keypoints",
        not_applicable=of_the_other_rows,
        expects_silence=is_blank,
    ),
    "intelliqa_answer": Metric(
        intelliqa_answer,
        [*_means("rouge_l", "f1_score", "f1_r"), *_ANSWERING],
        texts_in,
        column="ground_truth",
        not_applicable=of_the_other_rows,
        expects_silence=is_blank,
    ),
    "long_bench": Metric(
        long_bench, _means("score"), accepted_wordings, column="correct_answers", is_slow=True
    ),
    "match": Metric(overlap.match, _ACCURACY, accepted_wordings, column="ideal"),
    "fuzzy_match": Metric(
        overlap.fuzzy_match,
        [*_ACCURACY, *_means("f1_score", "f1_r")],
        accepted_wordings,
        column="correct_answer",
    ),
    "model_ie": Metric(
        model_ie,
        [*_ACCURACY, *_means("precision", "recall", "f1_score")],
        read_entities,
        column="dataset_spos",
        answers_in_json=True,
    ),
    "kbqa_intent": Metric(
        kbqa_intent,
        _ACCURACY,
        read_intents,
        column="ideal",
        answers_in_json=True,
    ),
    "hybrid": Metric(
        hybrid,
        [FigureInfo(name="score", worst=FAIL, best=PASS), *_shares("pass_rate")],
        expects="check",
        not_applicable=left_to_the_judge,
        has_turns=False,
    ),
    "tool_calls": Metric(
        tool_calls,
        [*_shares("accuracy", "names"), *_means("precision", "recall"), *_shares("valid")],
        expected_calls,
        column="ground_truth",
        reads_tool_calls=True,
        not_applicable=without_calls_to_check,
    ),
    "math": Metric(
        math,
        [*_ACCURACY, _UNREAD],
        accepted_formulas,
        revealing=("solution",),
        is_slow=True,
    ),
    "bbh": Metric(bbh, _ACCURACY, accepted_texts),
    "ifeval": Metric(
        ifeval,
        [
            *_shares("prompt_strict", "prompt_loose"),
            FigureInfo(name="instruction_strict", worst=0, best=1, weight="instructions"),
            FigureInfo(name="instruction_loose", worst=0, best=1, weight="instructions"),
            FigureInfo(name="instructions", kind="count"),
        ],
        expects="row",
        check_row=instructions_in,
        has_turns=False,
    ),
    "code": Metric(
        code,
        [*_PASSED, FigureInfo(name="timed_out", kind="share", worst=1, best=0)],
        expects="row",
        check_row=suite_in,
        has_turns=False,
        revealing=("test", "canonical_solution", "code"),
        runs_code=True,
        is_slow=True,
    ),
    "json_schema": Metric(
        json_schema,
        _shares("valid", "parses"),
        expects="row",
        check_row=validator_in,
        answers_in_json=True,
    ),
    "retrieval": Metric(
        retrieval,
        _means("recall", "precision", "mrr", "ndcg"),
        expects="sample",
        check_sample=check_retrieval,
        not_applicable=without_relevant_ids,
        reads_the_answer=False,
        reads="retrieved",
        has_turns=False,
    ),
    "citations": Metric(
        citations,
        [*_means("valid", "precision", "recall"), *_shares("cited")],
        expects="sample",
        check_sample=check_citations,
        not_applicable=without_relevant_ids,
        reads="sources",
        has_turns=False,
    ),
}
# These come with other keys of a task, so users neither see them listed nor name them.
_EVERY_METRIC = BUILT_IN | {
    VERIFY: Metric(verified, expects="case", reads_the_answer=False),
    CHOICES: Metric(likeliest, expects="case", reads_the_answer=False),
}


def built_in(name: str) -> Metric | None:
    """None for any other name, and for one that an installed metric has taken."""
    return None if is_overridden(name) else _EVERY_METRIC.get(name)


def metric_of(planned: PlannedMetric) -> Metric:
    """As its options make it."""
    metric = find_metric(planned.name)
    return replace(metric, expects="row") if metric.own_reference in planned.options else metric


def runs_code(planned: PlannedMetric) -> bool:
    metric = built_in(planned.name)
    return metric is not None and metric.runs_code


@cache
def is_overridden(name: str) -> bool:
    return name in BUILT_IN and name in entry_points(group=ENTRY_POINT_GROUP).names


def is_known(name: str) -> bool:
    return name in _names()


def find_metric(name: str, field: str | None = None) -> Metric:
    if metric := built_in(name):
        return metric
    try:
        return _plug_in(name)
    except InvalidInputError as error:
        raise InvalidInputError(error.detail, field) from None


def list_metrics() -> list[MetricInfo]:
    return [_described(name) for name in _names()]


def _names() -> list[str]:
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - BUILT_IN.keys())]


@cache
def _plug_in(name: str) -> Metric:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise InvalidInputError(say("metric.unknown", name=name, hint=suggest(name, _names())))
    try:
        metric = Metric(giving_scores(installed[name].load()), expects="row")
        metric.options.model_rebuild()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InvalidInputError(say("metric.does_not_load", name=name, cause=cause)) from None
    return metric


def _described(name: str) -> MetricInfo:
    try:
        metric = find_metric(name)
    except InvalidInputError as error:
        return MetricInfo(name=name, summary=error.detail)
    defaults = {
        option: None if info.is_required() else to_jsonable_python(info.default, fallback=str)
        for option, info in metric.options.model_fields.items()
    }
    return MetricInfo(
        name=name,
        summary=say(f"summary.{name}") if built_in(name) else metric.summary,
        column=metric.column,
        figures=metric.figures,
        options=defaults,
    )
