"""Results and estimates, as a terminal shows them."""

import json
import shlex
from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from evalbus.commands.terminal import echo, echo_table
from evalbus_shared.domain.comparing import ChangedSample, HistoryPoint, RunComparison
from evalbus_shared.domain.leaderboards import LeaderboardRow
from evalbus_shared.domain.previews import DryRun, Estimate, ModelEstimate
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.runs import RescoreEstimate, Run
from evalbus_shared.domain.sample_lines import SampleLine, ScoredAnswer
from evalbus_shared.domain.sample_size import SampleSize
from evalbus_shared.domain.scores import cut
from evalbus_shared.views import report as sections
from evalbus_shared.views.blocks import Blocks, Paragraph, Section, Table, notes, plain_text
from evalbus_shared.views.examples import as_text
from evalbus_shared.views.numbers import brief, cost, count, counted, number
from evalbus_shared.views.runs import history_table, leaderboard, run_comparison
from evalbus_shared.views.sample_size import sample_size
from evalbus_shared.views.task import columns_read, task_section

_MOST_ROWS = 20
_MOST_SCORES = 3
_LONGEST_CELL, _LONGEST_WHY = 100, 200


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


def show_sample_size(size: SampleSize) -> None:
    conclusion, *details = sample_size(size)
    show([*details, conclusion])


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


def show_samples(lines: Sequence[SampleLine], key: str | None) -> None:
    """`key` is what they were sorted or chosen by, which gets a column."""
    name = (key or "").removeprefix("-")
    _show_briefly(
        {
            "Task": line.task,
            "Id": line.id,
            "Model": line.model,
            name: None if (value := line.measure(name)) is None else brief(value),
            "Label": _against(line),
            "Why": _why(line),
            "Error": _gist(line.error),
            "Input": _gist(line.input),
            "Reference": _gist(line.reference),
            "Answer": _gist(line.answer),
        }
        for line in lines
    )


def show_changed_samples(samples: Iterable[ChangedSample]) -> None:
    _show_briefly(
        {
            "Task": each.task,
            "Id": each.id,
            "Model": each.model,
            "Score in A": f"{each.score:g}",
            "Score in B": f"{each.other_score:g}",
            "Why": _why(*(each.answers if each.change == "worse" else each.other_answers)),
            "Input": _gist(each.input),
            "Answer in A": _gist(each.answer),
            "Answer in B": _gist(each.other_answer),
        }
        for each in samples
    )


def _show_briefly(rows: Iterable[dict[str, str | None]]) -> None:
    """Without the columns that are empty."""
    if not (table := list(rows)):
        return echo("No sample fits.")
    heads = [head for head in table[0] if any(row[head] for row in table)]
    return echo_table(heads, ([row[head] for head in heads] for row in table))


def _against(answer: ScoredAnswer) -> str:
    """Each scorer's label, and its verdict where that differs."""
    lines = []
    for scorer, check in answer.against.items():
        why = answer.explanations.get(scorer)
        verdict = f", but judged {why.read}" if why and why.read else ", but scored otherwise"
        lines.append(_gist(f"{scorer}: {check.label}{verdict if check.agrees is False else ''}"))
    return "\n".join(lines)


def _why(*answers: ScoredAnswer) -> str:
    """A judge that compares gives no cause, so a wrong answer's reason is shown without one."""
    said = []
    for answer in answers:
        explained = answer.explanations
        blaming = {label: why for label, why in explained.items() if why.cause}
        for label, why in (blaming or (explained if answer.wrong else {})).items():
            said.append(
                _gist(": ".join(filter(None, [label, why.cause, why.reason])), _LONGEST_WHY)
            )
    return "\n".join(dict.fromkeys(said))


def _gist(value: JsonValue, most: int = _LONGEST_CELL) -> str:
    return cut(" ".join(as_text(value).split()), most)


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
        echo(f"{task.name}: {counted(task.samples, 'sample')}; {columns_read(task.columns)}\n")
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
    echo(f"The rescore takes {counted(estimate.calls, 'call')}.")


def _who(estimate: ModelEstimate) -> str:
    role = (estimate.label or "judge") if estimate.judge else "user" if estimate.user else None
    return f"{estimate.model} ({role})" if role else estimate.model


def _estimate(estimate: Estimate) -> list[str]:
    if isinstance(estimate, ModelEstimate) and estimate.own_code:
        return [count(estimate.calls), *["unknown"] * 3]
    counts = (estimate.calls, estimate.input_tokens, estimate.output_tokens)
    return [*("unknown" if each is None else count(each) for each in counts), cost(estimate.cost)]
