"""Which figures a task gives, by their full names, such as `rouge.rouge_l` or `judge.score`."""

from evalbus_shared.contracts.plan import FigureInfo, PlannedMetric, PlannedTask

_SHARE_RANGE = [0.0, 1.0]


def known_figures(task: PlannedTask) -> dict[str, FigureInfo]:
    """In the report's order. A metric in Python may add others when it runs."""
    groups = {metric.label: metric.figures for metric in task.metrics}
    groups["judge"] = _judge_figures(task)
    groups["review"] = _review_figures(task)
    return {f"{group}.{info.name}": info for group, infos in groups.items() for info in infos}


def may_give(task: PlannedTask, figure: str) -> bool:
    return stated_figure(task, figure) is not None


def python_figure(metric: PlannedMetric, name: str, is_binary: bool = False) -> FigureInfo:
    """A figure of a metric in Python. With only scores of 0 and 1 so far, it is a share."""
    better = metric.better.get(name) if isinstance(metric.better, dict) else metric.better
    ends = range_of(metric, name)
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
    return known_figures(task).get(figure)


def is_ranked_in_pairs(task: PlannedTask, primary: str | None) -> bool:
    """Whether a leaderboard ranks by the judge's win rate, which depends on the opponents."""
    if task.judge is None or task.judge.mode != "compare":
        return False
    if primary is not None:
        return primary == "judge.win_rate"
    return not task.metrics or task.metrics[0].name == "hybrid"


def _judge_figures(task: PlannedTask) -> list[FigureInfo]:
    if task.judge is None:
        return []
    errors = FigureInfo(name="errors", kind="count")
    if task.judge.mode == "compare":
        return [FigureInfo(name="win_rate", worst=0, best=1), errors]
    rubric = task.judge.rubrics["en"]
    worst, best = rubric.scale
    names = dict.fromkeys(["score", *(criterion.name for criterion in rubric.criteria)])
    return [*(FigureInfo(name=name, worst=worst, best=best) for name in names), errors]


def _review_figures(task: PlannedTask) -> list[FigureInfo]:
    criteria = task.review.criteria if task.review else []
    return [FigureInfo(name=c.name, worst=c.scale[0], best=c.scale[1]) for c in criteria]
