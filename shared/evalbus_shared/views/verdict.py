"""What a report comes to, in a sentence or two."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce
from typing import Self

from evalbus_shared.domain.comparing import RunComparison
from evalbus_shared.domain.figures import direction_of
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.labelling import KAPPA
from evalbus_shared.domain.messages import code_of, say
from evalbus_shared.domain.report import (
    Comparison,
    Figure,
    GateResult,
    Metrics,
    Report,
    Result,
    TaskReport,
)
from evalbus_shared.domain.runs import RunStatus
from evalbus_shared.domain.sample_lines import Causes
from evalbus_shared.domain.scores import cause_text
from evalbus_shared.views.calibration import contradiction, findings
from evalbus_shared.views.numbers import SHARE, kind_of, number, overall_kind

WIN_RATE = "judge.win_rate"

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
        return number(value, kind_of(self.task, self.figure))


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
    if task.figure == WIN_RATE and task.judge and task.judge.ratings:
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


def verdict(report: Report) -> str:
    """With too many errors, no score is fit to lead."""
    if failure := _on_too_many_errors(report):
        opening = [failure]
    else:
        opening = [*_on_the_whole(report), *_regressions(report)]
        opening += _with_classes(report, report.tasks, _on_the_run(report))
        opening += [*_contradictions(report, report.tasks), *_causes(report, report.tasks)]
    return sentences([*opening, *_caveats(report)])


def task_verdict(report: Report, task: TaskReport) -> str:
    clauses = [say("verdict.no_verdict")]
    if not any(result.task == task.name for result in report.past_max_errors()):
        clauses = _with_classes(report, [task], _on_one_task(report, standing_on(report, task)))
        clauses += _contradictions(report, [task])
        clauses += [*_causes(report, [task]), *_undecided(report, [task]), *findings([task])]
    return sentences(clauses)


def comparison_verdict(compared: RunComparison, report: Report) -> str:
    """On the lead figures of run a, whose `report` it is. The clearest differences come first."""
    leads = [each for each in compared.comparisons if each.figure == report.task(each.task).figure]
    leads += [each for each in compared.comparisons if _is_a_kappa(each, report)]
    pairs = sorted(leads or compared.comparisons, key=lambda each: each.better is None)
    clauses = []
    for pair in pairs[:_MOST_NAMES]:
        a = say("verdict.in_run", model=pair.a, run=compared.a)
        b = say("verdict.in_run", model=pair.b, run=compared.b)
        kind = kind_of(report.task(pair.task), pair.figure)
        sides = [(a, number(pair.a_score, kind)), (b, number(pair.b_score, kind))]
        winner = better_side(compared, pair, report)
        (model, value), (other, other_value) = sides[::-1] if winner == "b" else sides
        evidence = say(
            "verdict.two_values", figure=pair.figure, value=value, other_value=other_value
        )
        code = "verdict.better" if pair.better else "verdict.too_close"
        if _is_a_kappa(pair, report):  # It is about the scorer, and not about the model.
            runs = (compared.b, compared.a) if winner == "b" else (compared.a, compared.b)
            model, other = (say("verdict.in_run", model=label_of(pair.figure), run=r) for r in runs)
        clauses.append(say(code, model=model, other=other, task=pair.task, evidence=evidence))
        clauses += _Loss.of(pair, a, b, by_b=winner == "a").clauses()
    return sentences(clauses)


def _is_a_kappa(pair: Comparison, report: Report) -> bool:
    info = report.task(pair.task).calibration_figures.get(pair.figure)
    return info is not None and info.name == KAPPA


def better_side(compared: RunComparison, pair: Comparison, report: Report) -> str | None:
    """`better` names a run, which does not tell two models of the same run apart."""
    if pair.better is None or compared.a != compared.b:
        return {compared.a: "a", compared.b: "b"}.get(pair.better or "")
    info = report.task(pair.task).info_of(pair.figure)
    assert info
    return "a" if (pair.difference or 0) * direction_of(info) > 0 else "b"


@dataclass(frozen=True)
class _Loss:
    """The samples on which one model is worse than another, and the causes of its answers."""

    task: str
    figure: str
    model: str
    other: str
    samples: int | None
    causes: Causes

    @classmethod
    def of(cls, pair: Comparison, a: str, b: str, by_b: bool) -> Self:
        if by_b:
            return cls(pair.task, pair.figure, b, a, pair.better_samples, pair.b_causes)
        return cls(pair.task, pair.figure, a, b, pair.worse_samples, pair.causes)

    def clauses(self) -> list[str]:
        if not (self.samples and (causes := _commonest(self.causes, self.figure))):
            return []
        about = {"task": self.task, "model": self.model, "other": self.other}
        return [say("verdict.lost", count=self.samples, causes=causes, **about)]


def _with_classes(report: Report, tasks: list[TaskReport], on_scores: str) -> list[str]:
    """A task whose judges only classify has no score, and its classes stand in for one."""
    classes = [
        clause
        for task in tasks
        if task.figure is None
        for label in task.classes
        for result in report.results_of(task.name)
        if (clause := _on_classes(task, label, result))
    ]
    has_scores = any(task.figure for task in tasks) or not classes
    return [*([on_scores] if has_scores else []), *classes[:_MOST_NAMES]]


def _contradictions(report: Report, tasks: list[TaskReport]) -> list[str]:
    standings = (standing_on(report, task) for task in tasks if task.corrected_comparisons)
    return [
        clause
        for each in filter(None, standings)
        for clause in contradiction(each.task, list(each.scores), each.rivals)
    ][:_MOST_NAMES]


def _on_classes(task: TaskReport, label: str, result: Result) -> str | None:
    """A few categories are told apart, as safe and unsafe prompts must be."""

    def shares_in(metrics: Metrics) -> str:
        own = {name: metrics[label][name].value or 0 for name in task.classes[label]}
        ranked = sorted(filter(own.__getitem__, own), key=lambda name: -own[name])
        return _listed([say("classes.share", name=n, share=number(own[n], SHARE)) for n in ranked])

    about = {"task": task.name, "label": label, "model": result.model}
    if not 1 < len(result.categories) <= _MOST_NAMES:
        shares = shares_in(result.metrics)
        return say("classes.found", shares=shares, **about) if shares else None
    parts = [
        say("classes.in_category", category=category, shares=shares)
        for category, metrics in result.categories.items()
        if (shares := shares_in(metrics))
    ]
    return say("classes.found_by_category", parts=parts, **about) if parts else None


def _causes(report: Report, tasks: list[TaskReport]) -> list[str]:
    """Why a model lost samples to its baseline or to the leader, or else why it lost marks."""
    names = {task.name for task in tasks}
    losses, alone = [], []
    for standing in filter(None, (standing_on(report, task) for task in tasks)):
        task, leader = standing.task.name, standing.leader
        for each in report.comparisons:
            if (each.task, each.figure) == (task, standing.figure) and leader in (each.a, each.b):
                losses.append(_Loss.of(each, each.a, each.b, by_b=each.a == leader))
        if len(report.models) == 1:
            [result] = report.results_of(task)
            if causes := _commonest(result.causes, standing.figure):
                alone.append(say("verdict.commonest", model=leader, task=task, causes=causes))
    losses.sort(key=lambda loss: -(loss.samples or 0))
    gated = []
    for gate in sorted(report.gates, key=lambda gate: gate.outcome != "failed"):
        baseline = gate.not_worse_than if gate.task in names else None
        if baseline and (gate.outcome != "passed" or _is_worse(report, gate)):
            about = gate.task, gate.figure, gate.model, baseline
            gated.append(_Loss(*about, gate.worse_samples, gate.causes))
    clauses = dict.fromkeys(clause for loss in [*gated, *losses] for clause in loss.clauses())
    return (list(clauses) or alone)[:_MOST_NAMES]


def _commonest(causes: Causes, figure: str) -> str:
    """Those that the figure's own scorer gave. The rest are not counted, as not all are listed."""
    counts = causes.get(label_of(figure), {}).items()
    names = [say("verdict.cause", cause=cause_text(name), count=n) for name, n in counts]
    if len(names) > _MOST_NAMES:
        return say("verdict.and_other_causes", names=names[:_MOST_NAMES])
    return _listed(names)


def _on_too_many_errors(report: Report) -> str | None:
    failures = [
        say(
            "verdict.failures_of",
            model=result.model,
            task=result.task,
            count=result.lost,
            total=result.answers,
        )
        for result in report.past_max_errors()
    ]
    if not failures or report.status is not RunStatus.FAILED:
        return None
    return say("verdict.too_many_errors", failures=_listed(failures))


def _on_the_whole(report: Report) -> list[str]:
    overall = report.overall
    if overall is None or len(overall.tasks) < 2:
        return []
    scored = [each for each in overall.results if each.value is not None]
    if len(scored) < len(report.models):
        return []
    leader, *others = sorted(scored, key=lambda each: -(each.value or 0))
    about = {
        "model": leader.model,
        "value": number(leader.value, overall_kind(report)),
        "count": len(overall.tasks),
    }
    if not others:
        return [say("verdict.overall_alone", **about)]
    beaten = {name for c in overall.comparisons if c.better == leader.model for name in (c.a, c.b)}
    rivals = [each for each in others if each.model not in beaten]
    other = (rivals or others)[0]
    about |= {"other": other.model, "other_value": number(other.value, overall_kind(report))}
    return [say("verdict.overall_too_close" if rivals else "verdict.overall_best", **about)]


def _regressions(report: Report) -> list[str]:
    """Where a model is shown to be worse than the baseline of its gate, by however little."""
    worse: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for gate in report.gates if len(report.tasks) > 1 else []:
        if gate.not_worse_than and _is_worse(report, gate):
            worse[gate.model, gate.not_worse_than][gate.task] = None
    return [
        say("verdict.got_worse", model=model, other=baseline, tasks=list(tasks))
        for (model, baseline), tasks in worse.items()
    ]


def _is_worse(report: Report, gate: GateResult) -> bool:
    """The paired test decides where the report has one, and else the gate's own interval."""
    pair = {gate.model, gate.not_worse_than}
    for each in report.comparisons if gate.outcome != "failed" else []:
        if (each.task, each.figure, {each.a, each.b}) == (gate.task, gate.figure, pair):
            return each.better == gate.not_worse_than
    info = report.task(gate.task).info_of(gate.figure)
    ends = (gate.measured.low, gate.measured.high)
    return info is not None and all(end and end * direction_of(info) < 0 for end in ends)


def _on_the_run(report: Report) -> str:
    standings = [standing for task in report.tasks if (standing := standing_on(report, task))]
    if len(standings) <= 1:
        return _on_one_task(report, standings[0] if standings else None)
    if len(report.models) == 1:
        model = report.models[0]
        scores = [
            say(
                "verdict.score_on",
                value=each.shown(each.scores[model].value),
                task=each.task.name,
            )
            for each in standings
        ]
        return say("verdict.alone_on_many", model=model, scores=_listed(scores))
    total = len(report.tasks)
    wins = Counter(standing.leader for standing in standings if standing.is_clear)
    if not wins:
        return say("verdict.open_on_all", total=total)
    clauses = [say("verdict.best_on", model=m, count=n, total=total) for m, n in wins.most_common()]
    if wins.total() < total:
        clauses.append(say("verdict.open_on", count=total - wins.total()))
    return say("verdict.all_of", clauses=clauses)


def _on_one_task(report: Report, standing: Standing | None) -> str:
    if standing is None:
        is_undecided = any(result.undecided for result in report.results)
        return say("verdict.too_few_scored" if is_undecided else "verdict.nothing_scored")
    leader, *others = standing.scores
    about = {"model": leader, "task": standing.task.name, "figure": standing.figure}
    if not others:
        score = standing.scores[leader]
        value, low, high = map(standing.shown, (score.value, score.low, score.high))
        code = "verdict.alone" if score.low is None else "verdict.alone_within"
        return say(code, value=value, low=low, high=high, **about)
    other = (standing.rivals or others)[0]
    about["evidence"] = _evidence(report, standing, other)
    if len(others) == 1:
        return say(
            "verdict.too_close" if standing.rivals else "verdict.better", other=other, **about
        )
    about["rivals"] = _listed(standing.rivals)
    code = "verdict.first" if standing.rivals else "verdict.best"
    if standing.rivals and standing.scores[other].value == standing.scores[leader].value:
        code = "verdict.shares_first"
    return say(code, count=len(others) + 1, **about)


def _evidence(report: Report, standing: Standing, other: str) -> str:
    leader = standing.leader
    for match in report.matches if standing.figure == WIN_RATE else []:
        met = match.task == standing.task.name and {match.a, match.b} == {leader, other}
        if met and match.win_rate.value is not None:
            rate = match.win_rate.value if match.a == leader else 1 - match.win_rate.value
            shown = number(rate, SHARE)
            return say("verdict.evidence_of_match", model=leader, other=other, value=shown)
    return say(
        "verdict.evidence",
        figure=standing.figure,
        model=leader,
        value=standing.shown(standing.scores[leader].value),
        other=other,
        other_value=standing.shown(standing.scores[other].value),
    )


def _caveats(report: Report) -> list[str]:
    clauses = _undecided(report, report.tasks)
    clauses += findings(report.tasks)
    if any(task.stop and task.stop.stopped for task in report.tasks):
        used = sum(task.stop.samples if task.stop else task.samples for task in report.tasks)
        total = sum(task.samples for task in report.tasks)
        clauses.append(say("verdict.stopped_early", used=used, total=total))
    clauses += _assumptions(report)
    clauses += _on_reuse(report)
    is_said = report.status is RunStatus.FAILED and report.past_max_errors()
    if report.status in (RunStatus.PAUSED, RunStatus.FAILED) and not is_said:
        clauses.append(
            say("verdict.paused_run" if report.status is RunStatus.PAUSED else "verdict.failed_run")
        )
    if errors := sum(result.errors for result in report.results):
        clauses.append(say("verdict.failed_calls", count=errors))
    clauses += _with_errors(report)[:_MOST_NAMES]
    if not_passed := sum(gate.outcome != "passed" for gate in report.gates):
        clauses.append(say("verdict.gates_not_passed", count=not_passed, total=len(report.gates)))
    elif report.gates:
        clauses.append(say("verdict.all_gates_passed"))
    return clauses


def _on_reuse(report: Report) -> list[str]:
    """A reused answer says how a model did then, and not how it does now."""
    reused: Counter[str] = Counter()
    for result in report.results:
        if result.usage and result.usage.reused:
            reused[result.model] += result.usage.reused
    if not reused:
        return []
    if len(reused) > _MOST_NAMES:
        return [say("verdict.reused_by_many", count=reused.total(), models=len(reused))]
    return [say("verdict.reused", count=reused.total(), models=list(reused))]


def _undecided(report: Report, tasks: list[TaskReport]) -> list[str]:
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
            "verdict.decides_nothing",
            task=task,
            figure=figure,
            model=model,
            why=why,
        )
        for (task, figure, model), why in reasons.items()
        if why and task in leads
    ]
    return clauses[:_MOST_NAMES]


def _assumptions(report: Report) -> list[str]:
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
    return [say("verdict.assumed", figures=_listed(list(assumed)))] if assumed else []


def _with_errors(report: Report) -> list[str]:
    clauses = []
    for task in report.tasks:
        results = [each for each in report.results_of(task.name) if not each.undecided]
        scores = [
            say(
                "verdict.score_for",
                value=number(result.with_errors.value, kind_of(task, task.figure)),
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
            code = "verdict.with_errors" if only_errors else "verdict.with_unscored"
            clauses.append(say(code, scores=_listed(scores), **about))
    return clauses


def _listed(names: list[str]) -> str:
    if not names:
        return ""
    first, more = names[:_MOST_NAMES], len(names) - _MOST_NAMES
    if more > 0:
        return say("verdict.and_more", names=first, count=more)
    return say("verdict.names", names=first)


def sentences(clauses: list[str]) -> str:
    text = reduce(lambda first, then: say("verdict.then", first=first, then=then), clauses)
    return say("verdict.ended", text=text)
