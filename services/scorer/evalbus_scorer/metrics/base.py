"""What a metric is."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue, create_model

from evalbus_shared.domain.chat import Tool
from evalbus_shared.domain.outputs import Failure, Score
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.base import Spec

Figures = dict[str, float]
Row = dict[str, JsonValue]

FAIL, PASS = 1, 5  # what `hybrid` gives a checked row, on the scale of its judge


class UnscorableError(ValueError):
    """This sample cannot be scored. The message tells the user why."""


class Fault(NamedTuple):
    """Why an answer lost marks. One that is right by the metric's main figure has no `cause`."""

    cause: str | None
    reason: str


def scored(
    figures: Mapping[str, float], fault: Fault | None = None, read: str | None = None
) -> Score:
    """`read` is what was taken out of the answer, so a metric that takes it whole gives none."""
    score = Score({name: float(value) for name, value in figures.items()}, read=read or None)
    if fault:
        score.cause, score.reason = fault
    return score


def failed(cause: str, detail: str) -> Score:
    return Score(error=Failure(cause=cause, detail=detail))


class Asked(NamedTuple):
    """All that a metric knows of a sample without its answer."""

    expected: Any
    options: dict[str, Any]
    tools: list[Tool]


@dataclass(frozen=True)
class Metric:
    """`score(expected, answer, *, options)` gives the `Score` of one answer.

    Its keyword-only parameters are the metric's options, and the first line of a plug-in's
    docstring is its summary. `expects` says what it is given first: the reference as
    `read_reference` returns it, the sample's check, the whole row, the sample, or the `Case`. The
    first of `figures` is the headline, and a user's metric declares none.
    `check_row(row, options)` refuses a row before any model is called, as does `check_sample`.
    `not_applicable` names the figures that a row does not ask for. Any other that `score` leaves
    out is unscored.
    """

    score: Callable[..., Score]
    figures: list[FigureInfo] = field(default_factory=list)
    read_reference: Callable[[JsonValue], object] = lambda reference: reference
    column: str | None = None
    own_reference: str | None = None  # an option that, if it is given, stands in for the reference
    expects: Literal["reference", "check", "row", "sample", "case"] = "reference"
    answers_in_json: bool = False
    reads_tool_calls: bool = False  # so its answer is a `ToolUsage`, and not text
    searches: bool = False  # so it also gets the words beside a reply's tool calls
    has_turns: bool = True  # whether a mean over turns makes sense
    check_row: Callable[[Row, Row], object] | None = None
    check_sample: Callable[[Sample, Row], object] | None = None
    not_applicable: Callable[[Asked], list[str]] | None = None
    expects_silence: Callable[[Any], bool] | None = None  # whether the reference is itself empty
    reads_the_answer: bool = True  # so an empty one gets the worst scores
    reads: str | None = None  # the option that names a column, or something that is captured
    revealing: tuple[str, ...] = ()  # columns that a published benchmark hides from prompts
    runs_code: bool = False  # so it is also given a `sandbox`
    is_slow: bool = False  # so it is scored in a process that can be stopped

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.score) or "").partition("\n")[0]

    @cached_property
    def options(self) -> type[Spec]:
        return options_of(self.score)


def options_of(function: Callable[..., Any]) -> type[Spec]:
    """A model of its keyword-only parameters."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    fields: dict[str, Any] = {
        parameter.name: _as_field(parameter)
        for parameter in parameters
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    with warnings.catch_warnings(action="ignore"):  # pydantic has a method called `schema`.
        return create_model("Options", __base__=Spec, **fields)


def _as_field(parameter: inspect.Parameter) -> tuple[object, object]:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    return annotation, ... if parameter.default is parameter.empty else parameter.default
