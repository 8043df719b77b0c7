"""What a report comes to, in a sentence or two."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from evalbus_reporter.rendering.numbers import SHARE, number
from evalbus_reporter.rendering.words import say
from evalbus_reporter.sections.overall import OVERALL
from evalbus_shared.contracts.plan import JUDGE, FigureInfo
from evalbus_shared.contracts.report import Figure, GateResult, Report, TaskReport
from evalbus_shared.contracts.runs import RunStatus
from evalbus_shared.messages import code_of, worded
from evalbus_shared.results.figures import direction_of
from evalbus_shared.specs.judging import Language

_MOST_NAMES = 3
_FOR_LACK_OF_SCORES = (
    *("gate.too_many_unscored", "gate.in_the_baseline"),
    *("gate.hangs_on_unscored", "gate.no_worst_score"),
)


@dataclass(frozen=True)
class Standing:
    """The models that a task's lead figure can rank, best first."""

    task: TaskReport
    figure: str
    scores: dict[str, Figure]
    rivals: list[str]  # Those that the first is not shown to beat.

    @property
    def leader(self) -> str:
        return next(iter(self.scores))

    @property
    def is_clear(self) -> bool:
        return len(self.scores) > 1 and not self.rivals

    def shown(self, value: float | None) -> str:
        return number(value, self.task.figures[self.figure])


def standing_on(report: Report, task: TaskReport) -> Standing | None:
    if task.figure is None:
        return None
    results = [result for result in report.results_of(task.name) if not result.undecided]
    scores = {result.model: result.figure(task.figure) for result in results}
    direction = direction_of(task.figures[task.figure])
    merit = {
        result.model: direction * ((result.with_errors or scores[result.model]).value or 0)
        for result in results
        if scores[result.model].value is not None
    }
    if task.figure == "judge.win_rate" and task.judge and task.judge.ratings:
        # Win rates against different opponents do not compare, as with a baseline. Ratings do.
        merit = {each.model: each.value or 0 for each in task.judge.ratings if each.model in scores}
    if not merit:
        return None
    beats = {
        (each.better, each.b if each.better == each.a else each.a)
        for each in report.comparisons
        if (each.task, each.figure) == (task.name, task.figure) and each.better
    }
    defeats = Counter(loser for _, loser in beats)
    order = sorted(merit, key=lambda model: (defeats[model] > 0, -merit[model]))
    rivals = [model for model in order[1:] if (order[0], model) not in beats]
    return Standing(task, task.figure, {model: scores[model] for model in order}, rivals)


def verdict(report: Report, language: Language) -> str:
    """With too many errors, no score is fit to lead."""
    if failure := _on_too_many_errors(report, language):
        opening = [failure]
    else:
        opening = [*_on_the_whole(report, language), *_regressions(report, language)]
        opening.append(_on_the_run(report, language))
    return _sentences([*opening, *_caveats(report, language)], language)


def task_verdict(report: Report, task: TaskReport, language: Language) -> str:
    if any(result.task == task.name for result in report.past_max_errors()):
        return _sentences([say(language, "no_verdict")], language)
    opening = _on_one_task(report, standing_on(report, task), language)
    return _sentences([opening, *_undecided(report, [task], language)], language)


def _sentences(clauses: list[str], language: Language) -> str:
    return say(language, "space").join(say(language, "sentence", words=c) for c in clauses)


def _on_too_many_errors(report: Report, language: Language) -> str | None:
    failures = [
        say(
            language,
            "failures_of",
            model=result.model,
            task=result.task,
            count=result.lost,
            total=result.answers,
        )
        for result in report.past_max_errors()
    ]
    if not failures or report.status is not RunStatus.FAILED:
        return None
    return say(language, "too_many_errors", failures=_listed(failures, language))


def _on_the_whole(report: Report, language: Language) -> list[str]:
    overall = report.overall
    if overall is None or len(overall.tasks) < 2:
        return []
    scored = [each for each in overall.results if each.value is not None]
    if len(scored) < len(report.models):
        return []
    leader, *others = sorted(scored, key=lambda each: -(each.value or 0))
    about = {
        "model": leader.model,
        "value": number(leader.value, OVERALL),
        "count": len(overall.tasks),
    }
    if not others:
        return [say(language, "overall_alone", **about)]
    beaten = {name for c in overall.comparisons if c.better == leader.model for name in (c.a, c.b)}
    rivals = [each for each in others if each.model not in beaten]
    other = (rivals or others)[0]
    about |= {"other": other.model, "other_value": number(other.value, OVERALL)}
    return [say(language, "overall_too_close" if rivals else "overall_best", **about)]


def _regressions(report: Report, language: Language) -> list[str]:
    """Where a model is shown to be worse than the baseline of its gate, by however little."""
    figures = {task.name: task.figures for task in report.tasks}
    worse: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for gate in report.gates if len(report.tasks) > 1 else []:
        if gate.not_worse_than and _is_worse(report, gate, figures[gate.task].get(gate.figure)):
            worse[gate.model, gate.not_worse_than][gate.task] = None
    comma = say(language, "comma")
    return [
        say(language, "got_worse", model=model, other=baseline, tasks=comma.join(tasks))
        for (model, baseline), tasks in worse.items()
    ]


def _is_worse(report: Report, gate: GateResult, info: FigureInfo | None) -> bool:
    """The paired test decides where the report has one, and else the gate's own interval."""
    pair = {gate.model, gate.not_worse_than}
    for each in report.comparisons if gate.outcome != "failed" else []:
        if (each.task, each.figure, {each.a, each.b}) == (gate.task, gate.figure, pair):
            return each.better == gate.not_worse_than
    ends = (gate.measured.low, gate.measured.high)
    return info is not None and all(end and end * direction_of(info) < 0 for end in ends)


def _on_the_run(report: Report, language: Language) -> str:
    standings = [standing for task in report.tasks if (standing := standing_on(report, task))]
    if len(standings) <= 1:
        return _on_one_task(report, standings[0] if standings else None, language)
    if len(report.models) == 1:
        model = report.models[0]
        scores = [
            say(
                language,
                "score_on",
                value=each.shown(each.scores[model].value),
                task=each.task.name,
            )
            for each in standings
        ]
        return say(language, "alone_on_many", model=model, scores=_listed(scores, language))
    total = len(report.tasks)
    wins = Counter(standing.leader for standing in standings if standing.is_clear)
    if not wins:
        return say(language, "open_on_all", total=total)
    clauses = [
        say(language, "best_on", model=m, count=n, total=total) for m, n in wins.most_common()
    ]
    if wins.total() < total:
        clauses.append(say(language, "open_on", count=total - wins.total()))
    return say(language, "semicolon").join(clauses)


def _on_one_task(report: Report, standing: Standing | None, language: Language) -> str:
    if standing is None:
        is_undecided = any(result.undecided for result in report.results)
        return say(language, "too_few_scored" if is_undecided else "nothing_scored")
    leader, *others = standing.scores
    about = {"model": leader, "task": standing.task.name, "figure": standing.figure}
    if not others:
        score = standing.scores[leader]
        value, low, high = map(standing.shown, (score.value, score.low, score.high))
        phrase = "alone" if score.low is None else "alone_within"
        return say(language, phrase, value=value, low=low, high=high, **about)
    other = (standing.rivals or others)[0]
    about["evidence"] = _evidence(report, standing, other, language)
    if len(others) == 1:
        return say(language, "too_close" if standing.rivals else "better", other=other, **about)
    about["rivals"] = _listed(standing.rivals, language)
    return say(language, "first" if standing.rivals else "best", count=len(others) + 1, **about)


def _evidence(report: Report, standing: Standing, other: str, language: Language) -> str:
    leader = standing.leader
    for match in report.matches if standing.figure == "judge.win_rate" else []:
        met = match.task == standing.task.name and {match.a, match.b} == {leader, other}
        if met and match.win_rate.value is not None:
            rate = match.win_rate.value if match.a == leader else 1 - match.win_rate.value
            shown = number(rate, SHARE)
            return say(language, "evidence_of_match", model=leader, other=other, value=shown)
    return say(
        language,
        "evidence",
        figure=standing.figure,
        model=leader,
        value=standing.shown(standing.scores[leader].value),
        other=other,
        other_value=standing.shown(standing.scores[other].value),
    )


def _caveats(report: Report, language: Language) -> list[str]:
    clauses = _undecided(report, report.tasks, language)
    clauses += _corrections(report, language)[:_MOST_NAMES]
    if any(task.stop and task.stop.stopped for task in report.tasks):
        used = sum(task.stop.samples if task.stop else task.samples for task in report.tasks)
        total = sum(task.samples for task in report.tasks)
        clauses.append(say(language, "stopped_early", used=used, total=total))
    clauses += _assumptions(report, language)
    is_said = report.status is RunStatus.FAILED and report.past_max_errors()
    if report.status in (RunStatus.PAUSED, RunStatus.FAILED) and not is_said:
        clauses.append(say(language, f"{report.status}_run"))
    if errors := sum(result.errors for result in report.results):
        clauses.append(say(language, "failed_calls", count=errors))
    clauses += _with_errors(report, language)[:_MOST_NAMES]
    if not_passed := sum(gate.outcome != "passed" for gate in report.gates):
        clauses.append(say(language, "gates_not_passed", count=not_passed, total=len(report.gates)))
    elif report.gates:
        clauses.append(say(language, "all_gates_passed"))
    return clauses


def _undecided(report: Report, tasks: list[TaskReport], language: Language) -> list[str]:
    """Where answers without a score keep a lead figure or a gate from deciding."""
    leads = {task.name: task.figure for task in tasks}
    reasons = {
        (result.task, leads.get(result.task), result.model): result.undecided
        for result in report.results
    }
    for gate in report.gates:
        if code_of(gate.reason) in _FOR_LACK_OF_SCORES:
            reasons[gate.task, gate.figure, gate.model] = gate.reason
    clauses = [
        say(
            language,
            "decides_nothing",
            task=task,
            figure=figure,
            model=model,
            why=worded(why, language),
        )
        for (task, figure, model), why in reasons.items()
        if why and task in leads
    ]
    return clauses[:_MOST_NAMES]


def _assumptions(report: Report, language: Language) -> list[str]:
    """Where a ranking or a gate rests on a figure whose better end nobody has stated."""
    relied_on = {(gate.task, gate.figure) for gate in report.gates if gate.not_worse_than}
    if len(report.models) > 1:
        relied_on |= {(task.name, task.figure) for task in report.tasks if task.figure}
    assumed = dict.fromkeys(
        name
        for task in report.tasks
        for name, info in task.figures.items()
        if info.assumed and (task.name, name) in relied_on
    )
    return [say(language, "assumed", figures=_listed(list(assumed), language))] if assumed else []


def _with_errors(report: Report, language: Language) -> list[str]:
    clauses = []
    for task in report.tasks:
        results = [each for each in report.results_of(task.name) if not each.undecided]
        scores = [
            say(
                language,
                "score_for",
                value=number(result.with_errors.value, task.figures[task.figure]),
                model=result.model,
            )
            for result in results
            if result.with_errors and task.figure
        ]
        if scores:
            about = {"task": task.name, "figure": task.figure}
            only_errors = all(
                each.failed and not each.unscored for each in results if each.with_errors
            )
            phrase = "with_errors" if only_errors else "with_unscored"
            clauses.append(say(language, phrase, scores=_listed(scores, language), **about))
    return clauses


def _corrections(report: Report, language: Language) -> list[str]:
    """For each task with a calibrated judge, the corrected figures of its first criterion."""
    clauses = []
    for task in report.tasks:
        calibrations = [c for c in task.calibrations if c.label == task.calibrations[0].label]
        scores = [
            say(language, "score_of", value=each.corrected.value, model=each.model)
            for each in calibrations
            if each.criterion == calibrations[0].criterion and each.corrected.value is not None
        ]
        if scores:
            first = calibrations[0]
            name = f"{first.label}.{first.criterion}".removeprefix(f"{JUDGE}.")
            about = {"task": task.name, "criterion": name}
            clauses.append(say(language, "correction", scores=_listed(scores, language), **about))
    return clauses


def _listed(names: list[str], language: Language) -> str:
    first = say(language, "comma").join(names[:_MOST_NAMES])
    more = len(names) - _MOST_NAMES
    return say(language, "and_more", names=first, count=more) if more > 0 else first
