"""Each model over all of a run's tasks."""

from functools import partial
from itertools import combinations

from evalbus_reporter.gathering.tally import Tally
from evalbus_reporter.gathering.task_figures import WIN_RATE
from evalbus_reporter.sections.comparisons import Contrast, corrected
from evalbus_reporter.series import Sides
from evalbus_reporter.standings import (
    MOST_JUDGE_ERRORS,
    TaskStanding,
    against_itself,
    judge_error_share,
    mean_gap,
    mean_score,
)
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import Overall, OverallScore, Result
from evalbus_shared.messages import say

OVERALL = FigureInfo(name="overall", worst=0, best=1)


def standing_of(tally: Tally, results: list[Result]) -> TaskStanding | str:
    """What the task adds to the overall figure, or a note on why it adds nothing."""
    lead = tally.figures.lead()
    series = {place: tally.series(model, lead) for place, model in enumerate(tally.models) if lead}
    if lead is None or not any(each.scored.any() or each.failed.any() for each in series.values()):
        return say("report.no_scores", task=tally.task.name)
    error_share = partial(judge_error_share, judges=tally.task.panels())
    if max(map(error_share, results, series.values())) > MOST_JUDGE_ERRORS:
        return say("report.judge_failed_too_often", task=tally.task.name, share=MOST_JUDGE_ERRORS)
    if lead == WIN_RATE and tally.task.judge and tally.task.judge.baseline:
        baseline = tally.models.index(tally.task.judge.baseline)
        series[baseline] = against_itself(series[baseline])
    source = " ".join(file.sha256 for file in tally.task.files)
    sequential = tally.plan.stop is not None
    standing = TaskStanding.of(tally.task.name, str(lead), source, series, sequential)
    return standing.on_unit_scale() if standing.ends else standing.why_it_has_no_scale()


def overall(models: list[str], tasks: list[TaskStanding]) -> Overall | None:
    if not tasks:
        return None
    places = range(len(models))
    gaps = {
        (models[a], models[b]): Contrast(mean_gap(tasks, a, b), Sides())
        for a, b in combinations(places, 2)
    }
    return Overall(
        tasks=[task.task for task in tasks],
        results=[OverallScore(model=models[n], **vars(mean_score(tasks, n))) for n in places],
        comparisons=corrected(OVERALL.name, OVERALL.name, OVERALL, gaps),
    )
