"""Which figures a task gives, by their full names, such as `rouge.rouge_l` or `judge.score`."""

import re
from typing import NamedTuple

from evalbus_shared.domain.chat import UNANSWERED
from evalbus_shared.domain.plan import FigureInfo, PlannedJudge, PlannedMetric, PlannedTask
from evalbus_shared.domain.specs.judging import METHODS

CONVERSATION = "conversation"
MOST_TURNS_LISTED = 20

_BY_A_MEMBER = "score_by_"
_SHARE_RANGE = [0.0, 1.0]
_OF_A_TURN = re.compile(r"_turn_[1-9][0-9]?\Z")


class FigureKey(NamedTuple):
    group: str
    name: str

    def __str__(self) -> str:
        return f"{self.group}.{self.name}"


def known_figures(task: PlannedTask) -> dict[str, FigureInfo]:
    """In the report's order. A metric in Python may add others when it runs."""
    groups = {metric.label: _metric_figures(metric) for metric in task.metrics}
    groups |= {label: panel_figures(panel) for label, panel in task.panels().items()}
    groups["review"] = _review_figures(task)
    if task.conversation:
        groups[CONVERSATION] = _conversation_figures(task)
    return {f"{group}.{info.name}": info for group, infos in groups.items() for info in infos}


def may_give(task: PlannedTask, figure: str) -> bool:
    return stated_figure(task, figure) is not None


def python_figure(metric: PlannedMetric, name: str, is_binary: bool = False) -> FigureInfo:
    """A figure of a metric in Python. With only scores of 0 and 1 so far, it is a share."""
    whole = whole_name(name) if metric.per_turn else name
    better = metric.better.get(whole) if isinstance(metric.better, dict) else metric.better
    ends = range_of(metric, whole)
    info = FigureInfo(name=name, better=better, assumed=better is None)
    if is_binary and ends in (None, _SHARE_RANGE):
        info.kind, ends = "share", _SHARE_RANGE
    if ends:
        info.worst, info.best = reversed(ends) if better == "lower" else ends
    return info


def range_of(metric: PlannedMetric, name: str) -> list[float] | None:
    return metric.range.get(name) if isinstance(metric.range, dict) else metric.range


def stated_figure(task: PlannedTask, figure: str) -> FigureInfo | None:
    """All that is known of the figure before the task runs. None if the task cannot give it."""
    label, _, name = figure.partition(".")
    for metric in task.metrics:
        if metric.label == label and not metric.figures:
            return python_figure(metric, name)
    return built_in_figure(task, figure)


def built_in_figure(task: PlannedTask, figure: str) -> FigureInfo | None:
    """Any figure but those of a metric in Python."""
    group, _, name = figure.partition(".")
    return known_figures(task).get(figure) or turn_figure(task, group, name)


def is_descriptive(figure: str, info: FigureInfo) -> bool:
    """Whether it has no better end, as the number of a conversation's turns has none."""
    has_a_direction = info.better or info.assumed or info.worst is not None
    return info.descriptive or (figure.startswith(f"{CONVERSATION}.") and not has_a_direction)


def turn_name(name: str, turn: int) -> str:
    return f"{name}_turn_{turn}"


def whole_name(name: str) -> str:
    """That of the figure over all turns."""
    return _OF_A_TURN.sub("", name)


def scored_per_turn(task: PlannedTask) -> dict[str, list[FigureInfo]]:
    """The groups with `per_turn`, and the figures that each gives one turn."""
    groups = {metric.label: metric.figures for metric in task.metrics if metric.per_turn}
    for label, panel in task.panels().items():
        if panel[0].per_turn:
            groups[label] = [info for info in panel_figures(panel) if info.kind != "count"]
    return groups


def turn_figure(task: PlannedTask, group: str, name: str) -> FigureInfo | None:
    for info in scored_per_turn(task).get(group, []):
        if info.name == whole_name(name) != name:
            return info.model_copy(update={"name": name})
    return None


def is_ranked_in_pairs(task: PlannedTask, primary: str | None) -> bool:
    """Whether a leaderboard ranks by the judge's win rate, which depends on the opponents."""
    if task.comparer is None:
        return False
    if primary is not None:
        return primary == "judge.win_rate"
    return not task.metrics or task.metrics[0].name == "hybrid"


def _metric_figures(metric: PlannedMetric) -> list[FigureInfo]:
    return list(map(_averaged, metric.figures)) if metric.per_turn else list(metric.figures)


def _averaged(info: FigureInfo) -> FigureInfo:
    """A mean of several turns or verdicts is no longer 0 or 1."""
    if info.kind != "share":
        return info
    return info.model_copy(update={"kind": "mean", "of_shares": True})


def _conversation_figures(task: PlannedTask) -> list[FigureInfo]:
    return [
        *(FigureInfo(name=name) for name in ("turns", "calls", "tool_calls")),
        *(FigureInfo(name=name, better="lower") for name in ("tool_errors", "cost")),
        FigureInfo(name="max_calls", kind="share", worst=1, best=0),
        *([FigureInfo(name=UNANSWERED, kind="share")] if task.user and task.user.stop else []),
    ]


def member_figure(judge: PlannedJudge) -> str:
    """The name of one judge's own score in a panel."""
    return f"{_BY_A_MEMBER}{judge.name}"


def member_in(name: str) -> str | None:
    """The judge whose own score in a panel has this name."""
    return name.removeprefix(_BY_A_MEMBER) if name.startswith(_BY_A_MEMBER) else None


def classes_of(judge: PlannedJudge) -> list[str]:
    """Empty unless it only classifies."""
    if judge.grading:
        return [] if judge.grading.scores else list(judge.grading.choices)
    rubric = judge.rubrics["en"]
    return [criterion.name for criterion in rubric.criteria] if rubric.classifies else []


def scale_of(judge: PlannedJudge) -> tuple[float, float]:
    """Its worst score and its best."""
    grading = judge.grading
    if grading is None:
        worst, best = judge.rubrics["en"].scale
    elif grading.scores:
        worst, best = min(grading.scores.values()), max(grading.scores.values())
    else:
        worst, best = grading.scale or METHODS[grading.method].scale or _SHARE_RANGE
    return worst, best


def panel_figures(panel: list[PlannedJudge]) -> list[FigureInfo]:
    judge = panel[0]
    counts = [*METHODS[judge.method].counts, "errors"]
    figures = _judge_figures(judge)
    if len(panel) > 1 or judge.per_turn:
        figures = list(map(_averaged, figures))
    if len(panel) > 1:
        members = [] if classes_of(judge) else panel
        figures += [figures[0].model_copy(update={"name": member_figure(m)}) for m in members]
        figures.append(
            FigureInfo(name="agreement", kind="share", worst=0, best=1, descriptive=True)
        )
    return [*figures, *(FigureInfo(name=name, kind="count") for name in counts)]


def _judge_figures(judge: PlannedJudge) -> list[FigureInfo]:
    if judge.mode == "compare":
        return [FigureInfo(name="win_rate", worst=0, best=1)]
    if classes := classes_of(judge):
        return [
            FigureInfo(name=name, kind="share", worst=0, best=1, descriptive=True)
            for name in classes
        ]
    worst, best = scale_of(judge)
    criteria = judge.rubric.criteria if judge.rubric else []
    names = dict.fromkeys(["score", *(criterion.name for criterion in criteria)])
    figures = [FigureInfo(name=name, worst=worst, best=best) for name in names]
    choices = judge.grading.scores if judge.grading else {}
    if set(choices.values()) == {0, 1}:
        figures[0].kind = "share"
    for name, score in choices.items():
        share = FigureInfo(name=name, kind="share", worst=0, best=1)
        share.descriptive = worst < score < best
        if score == worst:
            share.worst, share.best = 1, 0
        figures.append(share)
    return figures


def _review_figures(task: PlannedTask) -> list[FigureInfo]:
    criteria = task.review.criteria if task.review else []
    return [FigureInfo(name=c.name, worst=c.scale[0], best=c.scale[1]) for c in criteria]


def direction_of(info: FigureInfo) -> int:
    """1 when more is better, which is assumed unless the figure says otherwise, or else -1."""
    is_falling = info.worst is not None and info.best is not None and info.best < info.worst
    return -1 if is_falling or info.better == "lower" else 1


def ends_of(info: FigureInfo) -> tuple[float, float]:
    """The worst score and the best. A figure with no stated scale is taken to run from 0 to 1."""
    if info.worst is not None and info.best is not None:
        return info.worst, info.best
    return (0, 1) if direction_of(info) > 0 else (1, 0)
