"""Several runs in a terminal: their list, two compared, and a history."""

import shlex
from collections.abc import Sequence
from itertools import groupby

from evalbus.commands.tables import interval, number, p_value, pair_name, section, show_notes
from evalbus.commands.terminal import say, say_table
from evalbus_shared.contracts.comparing import ChangedSample, HistoryPoint, RunComparison
from evalbus_shared.contracts.runs import Run

_MOST_SCORES = 3
_MARKS = {"data": "other data", "scoring": "other scoring", "version": "other evalbus"}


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
    say_table(["Id", "Name", "Status", "Models", "Created at", "Labels", "Scores"], rows)


def _labels(labels: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in labels.items()]


def _scores(run: Run) -> str:
    headlines = run.summary.headlines if run.summary else []
    scores = [
        f"{each.model} on {each.task}: {each.figure} {number(each.value)}"
        + (f" ({each.errors:,} failed)" if each.errors else "")
        for each in headlines[:_MOST_SCORES]
    ]
    return "; ".join([*scores, "…"] if len(headlines) > _MOST_SCORES else scores)


def show_run_comparison(compared: RunComparison) -> None:
    say(f"A is run {compared.a}, and B is run {compared.b}.")
    columns = ["A", "B", "Difference", "95% interval", "p"]
    columns += ["Samples better in A", "Worse in A", "Better run"]
    for (task, figure), pairs in groupby(compared.comparisons, lambda c: (c.task, c.figure)):
        rows = [
            [
                pair_name(each),
                *map(number, (each.a_score, each.b_score, each.difference)),
                interval(each.low, each.high),
                p_value(each.p),
                each.better_samples,
                each.worse_samples,
                each.better or "cannot tell",
            ]
            for each in pairs
        ]
        section([f"{figure} on {task}", *columns], rows)
    show_notes(compared.notes)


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
    say_table(["Task", "Id", "Model", "Input", "Answer in A", "In B", "Score in A", "In B"], rows)


def show_history(points: Sequence[HistoryPoint]) -> None:
    lines: dict[str, list[HistoryPoint]] = {}
    for point in points:
        lines.setdefault(f"{point.figure} of {point.model} on {point.task}", []).append(point)
    for title, line in lines.items():
        headers = [title, "Date", "Labels", "Value", "95% interval", "Errors", "Against", "Change"]
        section(headers, list(map(_row_of, line)))
    if worse := [p for p in points if p.change == "worse" and p.paired and p.info.kind != "bleu"]:
        say(f"\nFor the samples that got worse last: {_command_for(worse[-1])}")
    if not points:
        say("No completed run fits.")


def _command_for(point: HistoryPoint) -> str:
    runs = f"evalbus runs compare {point.run} {point.previous} --only worse"
    line = ["--figure", point.figure, "--task", point.task, "--model", point.model]
    return f"{runs} {shlex.join(line)}"


def _row_of(point: HistoryPoint) -> list[object]:
    marks = [_MARKS[each] for each in point.differs]
    if point.change and point.difference:
        marks.insert(0, f"{point.change} by {number(abs(point.difference.value or 0))}")
    if point.paired is False:
        marks.append("unpaired")
    if point.coverage and point.coverage.is_partial:
        marks.append(str(point.coverage))
    marks += [f"its errors filled from {run}" for run in point.filled_from]
    return [
        point.run,
        f"{point.created_at:%Y-%m-%d}",
        _labels(point.labels),
        number(point.value),
        interval(point.low, point.high),
        point.errors,
        point.previous,
        marks,
    ]
