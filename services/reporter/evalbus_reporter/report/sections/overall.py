"""Each model over all of a run's tasks."""

from itertools import combinations

from evalbus_reporter.report.gathering.tally import Tally
from evalbus_reporter.report.gathering.task_figures import WIN_RATE
from evalbus_reporter.stats.contrasts import Contrast, corrected
from evalbus_reporter.stats.series import Sides
from evalbus_reporter.stats.standings import (
    TaskStanding,
    against_itself,
    judge_error_share,
    mean_gap,
    mean_score,
)
from evalbus_reporter.stats.unscored import MOST_UNSCORED
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Overall, OverallScore, Result

OVERALL = FigureInfo(name="overall", worst=0, best=1)


def standing_of(tally: Tally, results: list[Result]) -> TaskStanding | str:
    """What the task adds to the overall figure, or a note on why it adds nothing."""
    lead = tally.figures.lead()
    series = {place: tally.series(model, lead) for place, model in enumerate(tally.models) if lead}
    if lead is None or not any(each.at_worst(0).scored.any() for each in series.values()):
        return say("report.no_scores", task=tally.task.name)
    misjudged = {
        place: say("report.judge_failed_too_often", share=MOST_UNSCORED)
        for place, result in enumerate(results)
        if judge_error_share(result, series[place], tally.task.panels()) > MOST_UNSCORED
    }
    if lead == WIN_RATE and tally.task.comparer and tally.task.comparer.baseline:
        baseline = tally.models.index(tally.task.comparer.baseline)
        series[baseline] = against_itself(series[baseline])
    source = tally.task.file_hashes()
    sequential = tally.plan.stop is not None
    standing = TaskStanding.of(tally.task.name, str(lead), source, series, sequential)
    standing.undecided.update(misjudged)
    return standing.on_unit_scale() if standing.ends else standing.why_it_has_no_scale()


def why_no_overall(models: list[str], tasks: list[TaskStanding]) -> list[str]:
    return [
        say("report.no_overall", model=models[place], task=task.task, reason=reason)
        for task in tasks
        for place, reason in task.undecided.items()
    ]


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
