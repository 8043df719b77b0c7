"""What a metric is."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import JsonValue, create_model

from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.specs.base import Spec

Figures = dict[str, float]


class UnscorableError(ValueError):
    """This sample cannot be scored. The message tells the user why."""


@dataclass(frozen=True)
class Metric:
    """`score(expected, answer, *, options)` gives the figures of one sample.

    Its keyword-only parameters are the metric's options, and the first line of its docstring is
    the summary. `expects` says what it is given first: the reference as `read_reference` returns
    it, the sample's check, or the whole row. The first of `figures` is the headline.
    """

    score: Callable[..., Any]
    figures: list[FigureInfo] = field(default_factory=list)
    read_reference: Callable[[JsonValue], object] = lambda reference: reference
    column: str | None = None
    expects: Literal["reference", "check", "row"] = "reference"
    answers_in_json: bool = False
    reads_tool_calls: bool = False  # so its answer is a `ToolUsage`, and not text
    has_turns: bool = True  # whether a mean over turns makes sense

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.score) or "").partition("\n")[0]

    @cached_property
    def options(self) -> type[Spec]:
        parameters = inspect.signature(self.score, eval_str=True).parameters.values()
        fields: dict[str, Any] = {
            parameter.name: _as_field(parameter)
            for parameter in parameters
            if parameter.kind is parameter.KEYWORD_ONLY
        }
        return create_model("Options", __base__=Spec, **fields)


def _as_field(parameter: inspect.Parameter) -> tuple[object, object]:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    return annotation, ... if parameter.default is parameter.empty else parameter.default
