"""Reports, leaderboards and dry runs, as a terminal shows them."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby

from evalbus.commands.terminal import say, say_table
from evalbus_shared.contracts.leaderboards import LeaderboardRow
from evalbus_shared.contracts.previews import DryRun, Estimate, ModelEstimate
from evalbus_shared.contracts.report import (
    Comparison,
    Overall,
    Percentiles,
    Report,
    Result,
    TaskReport,
)
from evalbus_shared.contracts.runs import RescoreEstimate
from evalbus_shared.contracts.setup import RunSetup

_MOST_COMPARISONS = 15


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{number(low)} to {number(high)}"


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p)


def show_report(report: Report) -> None:
    if report.setup:
        _show_setup(report.setup)
    for task in report.tasks:
        _show_task(report, task)
    if report.overall:
        _show_overall(report.overall)
    gates = [
        [
            g.outcome,
            f"{g.task}: {g.category}" if g.category else g.task,
            f"{g.model} against {g.not_worse_than}" if g.not_worse_than else g.model,
            g.figure,
            g.reason,
        ]
        for g in report.gates
    ]
    section(["Gate", "Task", "Model", "Figure", "Reason"], gates)
    say()
    show_notes(report.notes)
    say(report.verdict)


def _show_setup(setup: RunSetup) -> None:
    say(f"evalbus {setup.version}, {setup.created_at:%Y-%m-%d %H:%M} UTC")
    rows = [
        [model.name, called.model, called.url, json.dumps(called.params, ensure_ascii=False)]
        for model in setup.models
        if (called := model.endpoint)
    ]
    section(["Model", "Called as", "Endpoint", "Parameters"], rows)


def _show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for (task, figure), pairs in groupby(comparisons, lambda each: (each.task, each.figure)):
        headers = [f"{figure} on {task}", "Difference", "95% interval", "p", "Better"]
        section(headers, [_comparison(each) for each in pairs])


def pair_name(pair: Comparison) -> str:
    return f"{pair.a} vs {pair.b}" + (f" ({pair.coverage})" if pair.partial_coverage else "")


def _comparison(pair: Comparison) -> list[str]:
    return [
        pair_name(pair),
        number(pair.difference),
        interval(pair.low, pair.high),
        p_value(pair.p),
        pair.better or "cannot tell",
    ]


def _show_task(report: Report, task: TaskReport) -> None:
    results = report.results_of(task.name)
    clusters = f" in {task.clusters} clusters" if task.clusters else ""
    say(f"\n{task.name}: {task.samples} samples{clusters}, from {task.dataset}")
    if task.columns:
        say(f"Columns: {_columns(task.columns)}")
    section(["Figure", "Model", "Value", "95% interval", "n", "Errors"], _figures(task, results))
    _show_matches(report, task)
    panels = [[each.label, ", ".join(each.judges), number(each.alpha)] for each in task.panels]
    section(["Panel", "Judges", "Krippendorff's alpha"], panels)
    lead = [c for c in report.comparisons if (c.task, c.figure) == (task.name, task.figure)]
    _show_comparisons(lead[:_MOST_COMPARISONS])
    if len(lead) > _MOST_COMPARISONS:
        say(f"The report has {len(lead) - _MOST_COMPARISONS} more pairs.")
    causes = [
        [result.model, cause.source, cause.cause, cause.count, cause.example[:200]]
        for result in results
        for cause in result.error_causes
    ]
    section(["Errors of", "In", "Cause", "Count", "Example"], causes)
    _show_usage(task, results)
    _show_speed(results)
    _show_sweep(task)
    if task.notes:
        say()
        show_notes(task.notes)


def _columns(columns: dict[str, str]) -> str:
    return ", ".join(f"{field} from {column}" for field, column in columns.items())


def _show_overall(overall: Overall) -> None:
    rows = [
        [each.model, number(each.value), interval(each.low, each.high)] for each in overall.results
    ]
    section([f"Overall, on {len(overall.tasks)} tasks", "Value", "95% interval"], rows)
    headers = ["Overall", "Difference", "95% interval", "p", "Better"]
    section(headers, [_comparison(each) for each in overall.comparisons[:_MOST_COMPARISONS]])


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


def _figures(task: TaskReport, results: list[Result]) -> list[list[object]]:
    rows: list[list[object]] = []
    for name in dict.fromkeys(name for result in results for name in result.all_figures()):
        info = task.figures.get(name)
        for place, result in enumerate(results):
            figure = result.figure(name)
            is_count = info and info.kind == "count" and figure.value is not None
            value = f"{figure.value:.0f}" if is_count else number(figure.value)
            spread = interval(figure.low, figure.high)
            rows.append(
                ["" if place else name, result.model, value, spread, figure.n, result.errors]
            )
    return rows


def _show_matches(report: Report, task: TaskReport) -> None:
    rows = [
        [
            f"{match.a} vs {match.b}",
            f"{match.wins}/{match.ties}/{match.losses}",
            number(match.win_rate.value),
            interval(match.win_rate.low, match.win_rate.high),
            match.errors,
        ]
        for match in report.matches
        if match.task == task.name
    ]
    section(["Match", "Won/tied/lost", "Win rate", "95% interval", "Errors"], rows)


def _show_usage(task: TaskReport, results: list[Result]) -> None:
    spenders = [(result.model, result.usage, result.truncated) for result in results]
    spenders += [(f"the user of {result.model}", result.user_usage, 0) for result in results]
    spenders += [(f"{judge.name} ({judge.label})", judge.usage, 0) for judge in task.all_judges]
    spenders.append(("judges that were replaced", task.earlier_judges, 0))
    rows = [
        [
            name,
            usage.calls,
            truncated or "",
            f"{usage.latency.p50:.2f} s" if usage.latency else "-",
            _count(usage.input_tokens),
            _count(usage.output_tokens),
            _cost(usage.cost),
        ]
        for name, usage, truncated in spenders
        if usage
    ]
    section(["Usage of", "Calls", "Truncated", "Median", "Tokens in", "Tokens out", "Cost"], rows)


def _show_speed(results: list[Result]) -> None:
    rows = [
        [
            result.model,
            _milliseconds(usage.first_token),
            _milliseconds(usage.token_time),
            "-" if usage.tokens_per_second is None else f"{usage.tokens_per_second:,.1f}",
        ]
        for result in results
        if (usage := result.usage) and usage.first_token
    ]
    section(["Speed of", "First token, p50 / p95", "Per token", "Tokens a second"], rows)


def _milliseconds(times: Percentiles | None) -> str:
    return f"{1000 * times.p50:,.1f} / {1000 * times.p95:,.1f} ms" if times else "-"


def _show_sweep(task: TaskReport) -> None:
    rows = [
        [
            row.model,
            number(row.quality.value),
            _cost(row.cost),
            "-" if row.latency is None else f"{row.latency:.2f} s",
            "yes" if row.unbeaten else "",
        ]
        for row in task.sweep
    ]
    section(["Sweep", task.figure or "", "Cost of 1,000", "Median", "Unbeaten"], rows)


def show_leaderboard(entries: Sequence[LeaderboardRow]) -> None:
    rows = (
        [
            "-" if entry.value is None else entry.rank,
            _entrant(entry),
            number(entry.value),
            interval(entry.low, entry.high),
            sum(figure.errors for figure in entry.figures),
            entry.attempts,
            entry.run,
        ]
        for entry in entries
    )
    say_table(["Rank", "Model", "Value", "95% interval", "Errors", "Attempts", "Run"], rows)
    about: dict[str, list[str]] = {}
    for entry in entries:
        for note in entry.notes:
            about.setdefault(note, []).append(_entrant(entry))
    show_notes(f"{', '.join(names)}: {note}" for note, names in about.items())


def _entrant(entry: LeaderboardRow) -> str:
    marks = ["offline"] if entry.offline else []
    if entry.differs:
        marks.append(entry.differs)
    return f"{entry.model} ({'; '.join(marks)})" if marks else entry.model


def show_dry_run(preview: DryRun) -> None:
    for request in preview.requests:
        say(f"{request.model} on sample {request.sample} of {request.task}: POST {request.url}")
        say(json.dumps(request.body, ensure_ascii=False, indent=2) + "\n")
    for task in preview.tasks:
        say(f"{task.name}: {task.samples} samples; {_columns(task.columns)}")
        show_notes(task.notes)
    rows = [[each.task, _who(each), *_estimate(each)] for each in preview.estimates]
    rows.append(["Total", "", *_estimate(preview.total)])
    section(["Task", "Model", "Calls", "Tokens in", "Tokens out", "Cost"], rows)
    say()
    show_notes(note for note in preview.notes if note not in preview.assumptions)
    for line in [*preview.assumptions, "No model was called."]:
        say(line)


def show_rescore_estimate(estimate: RescoreEstimate) -> None:
    rows = [
        [each.task, each.label, each.model, "none: unchanged" if each.kept else f"{each.calls:,}"]
        for each in estimate.judges
    ]
    section(["Task", "Judge", "Model", "Calls"], rows)
    show_notes(estimate.notes)
    say(f"The rescore takes {estimate.calls:,} calls.")


def _who(estimate: ModelEstimate) -> str:
    role = (estimate.label or "judge") if estimate.judge else "user" if estimate.user else None
    return f"{estimate.model} ({role})" if role else estimate.model


def _estimate(estimate: Estimate) -> list[str]:
    counts = (estimate.calls, estimate.input_tokens, estimate.output_tokens)
    return [*map(_count, counts), _cost(estimate.cost)]


def _count(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def _cost(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4f}"


def section(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say()
        say_table(headers, rows)
