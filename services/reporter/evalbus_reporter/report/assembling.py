"""The whole report, from the sections of its tasks."""

from evalbus_reporter.report.gathering.counts import UNANSWERED
from evalbus_reporter.report.sections.gates import that_apply
from evalbus_reporter.report.sections.overall import overall, why_no_overall
from evalbus_reporter.report.sections.setup import setup_of
from evalbus_reporter.report.sections.task import TaskSections
from evalbus_reporter.stats.standings import TaskStanding
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.messages import plain, say, shortened, worded
from evalbus_shared.domain.plan import Plan
from evalbus_shared.domain.report import ErrorCause, Report, Result
from evalbus_shared.domain.runs import Headline, Regression, RunStatus, Summary
from evalbus_shared.domain.steps import Halt, Manifest, Stage
from evalbus_shared.platform.store.paging import fitting
from evalbus_shared.views.verdict import verdict

# A summary travels in the run's events, each of which must fit one message.
_HEADLINE_BYTES = 100_000
_LONGEST_VERDICT = 10_000
_MOST_REASONS = 5


def assemble(plan: Plan, manifest: Manifest, tasks: list[TaskSections]) -> Report:
    standings = [each.standing for each in tasks if isinstance(each.standing, TaskStanding)]
    left_out = [each.standing for each in tasks if isinstance(each.standing, str)]
    halts = dict.fromkeys(_explain(plan, halt) for halt in manifest.halts)
    models = [model.name for model in plan.models]
    report = Report(
        id=plan.run,
        name=plan.name,
        description=plan.description,
        labels=plan.labels,
        status=manifest.status,
        revision=manifest.revision,
        language="zh" if 2 * sum(each.is_chinese for each in tasks) > len(tasks) else "en",
        repeats=plan.repeats,
        max_errors=plan.max_errors,
        models=models,
        tasks=[each.task for each in tasks],
        results=[result for each in tasks for result in each.results],
        comparisons=[comparison for each in tasks for comparison in each.comparisons],
        matches=[match for each in tasks for match in each.matches],
        gates=that_apply([gate for each in tasks for gate in each.gates]),
        overall=overall(models, standings),
        notes=[*halts, *plan.notes, *left_out, *why_no_overall(models, standings)],
        setup=setup_of(plan, manifest, [each.task for each in tasks]),
    )
    if report.status is RunStatus.COMPLETED and (failure := too_many_errors(report)):
        report.status = RunStatus.FAILED
        report.notes.insert(0, failure)
    conclusion = verdict(report)
    report.verdict, report.verdict_zh = plain(conclusion), worded(conclusion, "zh")
    return report


def too_many_errors(report: Report) -> str | None:
    """Why `max_errors` fails the run, if it does."""
    reasons = []
    for result in report.past_max_errors()[:_MOST_REASONS]:
        cause = _commonest_cause(report, result)
        reasons.append(
            say(
                "report.answers_failed",
                failed=result.lost,
                answers=result.answers,
                model=result.model,
                task=result.task,
                example=shortened(cause.example, 200) or cause.cause,
            )
        )
    if not reasons:
        return None
    return say("report.too_many_errors", reasons=reasons, limit=report.max_errors)


def _commonest_cause(report: Report, result: Result) -> ErrorCause:
    """Of those that cost the task its figure, where their source tells."""
    sources = (*UNANSWERED, label_of(report.task(result.task).figure or ""))
    causes = result.error_causes
    return next((each for each in causes if each.source in sources), causes[0])


def _explain(plan: Plan, halt: Halt) -> str:
    if halt.kind == "budget":
        return say("report.out_of_budget", reason=halt.reason)
    if halt.step.stage is Stage.JUDGE:
        return say("report.judge_stopped", reason=halt.reason)
    model = plan.models[halt.step.models[0]].name
    return say(
        "report.user_stopped" if halt.is_users else "report.model_stopped",
        model=model,
        reason=halt.reason,
    )


def summary_of(report: Report, worse: list[Regression]) -> Summary:
    return Summary(
        verdict=report.verdict[:_LONGEST_VERDICT],
        headlines=fitting(headlines_of(report), _HEADLINE_BYTES),
        gates_passed=report.gates_passed,
        worse=fitting(worse, _HEADLINE_BYTES),
    )


def headlines_of(report: Report) -> list[Headline]:
    return [
        Headline(
            model=result.model,
            task=task.name,
            figure=task.figure,
            errors=max(result.errors, result.failed),  # Only `failed` has a judge's.
            kind=task.figures[task.figure].shown_as,
            **vars(result.figure(task.figure)),
        )
        for task in report.tasks
        for result in report.results_of(task.name)
        if task.figure
    ]
