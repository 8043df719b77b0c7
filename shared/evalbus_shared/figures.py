"""Which figures a task gives, by their full names, such as `rouge.rouge_l` or `judge.score`."""

from evalbus_shared.contracts.plan import FigureInfo, PlannedTask


def known_figures(task: PlannedTask) -> dict[str, FigureInfo]:
    """In the report's order. A metric in Python may add others when it runs."""
    groups = {metric.label: metric.figures for metric in task.metrics}
    groups["judge"] = _judge_figures(task)
    groups["review"] = _review_figures(task)
    return {f"{group}.{info.name}": info for group, infos in groups.items() for info in infos}


def may_give(task: PlannedTask, figure: str) -> bool:
    open_ended = [metric.label for metric in task.metrics if not metric.figures]
    return figure in known_figures(task) or figure.startswith(tuple(f"{m}." for m in open_ended))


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
