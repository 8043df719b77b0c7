"""Results and estimates, as a terminal shows them."""

import json
import shlex
from collections.abc import Sequence

from evalbus.commands.terminal import echo, echo_table
from evalbus_shared.domain.comparing import ChangedSample, HistoryPoint, RunComparison
from evalbus_shared.domain.leaderboards import LeaderboardRow
from evalbus_shared.domain.previews import DryRun, Estimate, ModelEstimate
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.runs import RescoreEstimate, Run
from evalbus_shared.views import report as sections
from evalbus_shared.views.blocks import Blocks, Paragraph, Section, Table, notes, plain_text
from evalbus_shared.views.numbers import cost, count, number
from evalbus_shared.views.runs import history_table, leaderboard, run_comparison
from evalbus_shared.views.task import columns_read, task_section

_MOST_ROWS = 20
_MOST_SCORES = 3


def show(blocks: Blocks, underline: str = "=") -> None:
    """A blank line follows each, but for the title of an inner section."""
    for block in filter(None, blocks):
        if isinstance(block, Paragraph):
            echo(("Note: " if block.style == "note" else "") + plain_text(block.line) + "\n")
        elif isinstance(block, Section) and block.has_text:
            title = plain_text(block.title)
            echo(f"{title}\n{underline * min(len(title), 80)}" if underline else f"{title}:")
            show(block.blocks, underline="")
        elif isinstance(block, Table):
            (heads, *rows), more = block.as_text(_MOST_ROWS)
            echo_table(heads, rows, len(block.numbers))
            echo(more and f"{more}\n")


def show_report(report: Report) -> None:
    """What matters most comes last, where the reader is."""
    show([sections.setup(report), *(task_section(report, task) for task in report.tasks)])
    show([sections.overall(report), sections.gates(report), *notes(report.notes)])
    echo(report.verdict)


def show_run_comparison(compared: RunComparison, report: Report) -> None:
    show([Paragraph(f"A is run {compared.a}, and B is run {compared.b}.")])
    show(run_comparison(compared, report)[::-1])


def show_leaderboard(rows: Sequence[LeaderboardRow]) -> None:
    show([leaderboard(rows) or Paragraph("No model has entered yet.")])


def show_runs(runs: Sequence[Run]) -> None:
    rows = (
        [
            run.id,
            run.name,
            run.status,
            run.models,
            f"{run.created_at:%Y-%m-%d %H:%M}Z",
            _labels(run.labels),
            _scores(run),
        ]
        for run in runs
    )
    echo_table(["Id", "Name", "Status", "Models", "Created at", "Labels", "Scores"], rows)


def _labels(labels: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in labels.items()]


def _scores(run: Run) -> str:
    headlines = run.summary.headlines if run.summary else []
    scores = [
        f"{each.model} on {each.task}: {each.figure} {number(each.value, each.kind)}"
        + (f" ({each.errors:,} failed)" if each.errors else "")
        for each in headlines[:_MOST_SCORES]
    ]
    return "; ".join([*scores, "…"] if len(headlines) > _MOST_SCORES else scores)


def show_changed_samples(samples: Sequence[ChangedSample]) -> None:
    rows = (
        [
            s.task,
            s.id,
            s.model,
            s.input,
            s.answer,
            s.other_answer,
            f"{s.score:g}",
            f"{s.other_score:g}",
        ]
        for s in samples
    )
    echo_table(["Task", "Id", "Model", "Input", "Answer in A", "In B", "Score in A", "In B"], rows)


def show_history(points: Sequence[HistoryPoint]) -> None:
    lines: dict[str, list[HistoryPoint]] = {}
    for point in points:
        lines.setdefault(f"{point.figure} of {point.model} on {point.task}", []).append(point)
    show([Section(title, [history_table(line)]) for title, line in lines.items()], underline="")
    if worse := [p for p in points if p.change == "worse" and p.paired and p.info.kind != "bleu"]:
        echo(f"For the samples that got worse last: {_command_for(worse[-1])}")
    if not points:
        echo("No completed run fits.")


def _command_for(point: HistoryPoint) -> str:
    runs = f"evalbus runs compare {point.run} {point.previous} --only worse"
    line = ["--figure", point.figure, "--task", point.task, "--model", point.model]
    return f"{runs} {shlex.join(line)}"


def show_dry_run(preview: DryRun) -> None:
    for request in preview.requests:
        echo(f"{request.model} on sample {request.sample} of {request.task}: POST {request.url}")
        echo(json.dumps(request.body, ensure_ascii=False, indent=2) + "\n")
    for task in preview.tasks:
        echo(f"{task.name}: {task.samples} samples; {columns_read(task.columns)}\n")
        show(notes(task.notes))
    rows = [[each.task, _who(each), *_estimate(each)] for each in preview.estimates]
    rows.append(["Total", "", *_estimate(preview.total)])
    show([Table(["Task", "Model"], ["Calls", "Tokens in", "Tokens out", "Cost"], rows)])
    show(notes([note for note in preview.notes if note not in preview.assumptions]))
    for line in [*preview.assumptions, "No model was called."]:
        echo(line)


def show_rescore_estimate(estimate: RescoreEstimate) -> None:
    rows = [
        [each.task, each.label, each.model, "none: unchanged" if each.kept else f"{each.calls:,}"]
        for each in estimate.judges
    ]
    show([Table(["Task", "Judge", "Model"], ["Calls"], rows), *notes(estimate.notes)])
    echo(f"The rescore takes {estimate.calls:,} calls.")


def _who(estimate: ModelEstimate) -> str:
    role = (estimate.label or "judge") if estimate.judge else "user" if estimate.user else None
    return f"{estimate.model} ({role})" if role else estimate.model


def _estimate(estimate: Estimate) -> list[str]:
    counts = (estimate.calls, estimate.input_tokens, estimate.output_tokens)
    return [*("unknown" if each is None else count(each) for each in counts), cost(estimate.cost)]
