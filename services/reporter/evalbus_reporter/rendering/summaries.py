"""Markdown for a pull request's comment, and JUnit XML for a CI system's test page."""

import re
from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalbus_reporter.rendering.numbers import NO_VALUE, SHARE, interval, number, p_value
from evalbus_reporter.rendering.printable import as_json, printable
from evalbus_reporter.sections.overall import OVERALL
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import (
    Comparison,
    Figure,
    GateResult,
    Percentiles,
    Report,
    Result,
    TaskReport,
)
from evalbus_shared.contracts.runs import RunStatus
from evalbus_shared.contracts.setup import EndpointSetup, RunSetup, ScorerSetup

# What starts markup, a link or a mention. An underscore inside a word starts nothing.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#@$!]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")
_LONGEST_VALUE = 200  # A comment has little room.


def markdown_summary(report: Report) -> str:
    blocks = [f"## {_plain(report.name)}", _plain(report.verdict), *map(_plain, report.notes)]
    if report.gates:
        rows = ([gate.outcome, gate.task, _gate_name(gate), gate.reason] for gate in report.gates)
        blocks.append(_table(["Gate", "Task", "Condition", "Reason"], rows))
    if overall := report.overall:
        scores = ["overall", *(_with_interval(each, OVERALL) for each in overall.results)]
        blocks += ["### Overall", _table(["Figure", *report.models], [scores])]
        blocks += _differences(overall.comparisons, OVERALL)
    for task in report.tasks:
        blocks += [f"### {_plain(task.name)}", *map(_plain, task.notes), _score_table(report, task)]
        if task.columns:
            read = ", ".join(f"{field} from {column}" for field, column in task.columns.items())
            blocks.append(_plain(f"Columns: {read}"))
        if task.figure:
            lead = [c for c in report.comparisons if (c.task, c.figure) == (task.name, task.figure)]
            blocks += _differences(lead, task.figures[task.figure])
        blocks += [*_usage_table(report.results_of(task.name)), *_sweep_table(task)]
    if report.setup:
        blocks += _setup(report.setup)
    return "\n\n".join(blocks) + "\n"


def _score_table(report: Report, task: TaskReport) -> str:
    results = report.results_of(task.name)
    names = dict.fromkeys(name for result in results for name in result.all_figures())
    rows = [
        [
            name,
            *(_with_interval(each.figure(name), task.figures.get(name, SHARE)) for each in results),
        ]
        for name in names
    ]
    rows.append(["samples", *(f"{result.samples:,}" for result in results)])
    rows.append(["errors", *(f"{result.errors:,}" for result in results)])
    return _table(["Figure", *report.models], rows)


def _usage_table(results: list[Result]) -> list[str]:
    rows = [
        [
            result.model,
            f"{usage.calls:,}",
            *map(_seconds, (usage.latency, usage.first_token, usage.token_time)),
            _amount(usage.tokens_per_second, ",.1f"),
            _amount(usage.cost, ".4f"),
        ]
        for result in results
        if (usage := result.usage)
    ]
    times = [f"{name}, p50 / p95 (s)" for name in ("Latency", "First token", "Per token")]
    return [_table(["Model", "Calls", *times, "Tokens a second", "Cost"], rows)] if rows else []


def _sweep_table(task: TaskReport) -> list[str]:
    if not (task.sweep and task.figure):
        return []
    rows = [
        [
            row.model,
            _with_interval(row.quality, task.figures[task.figure]),
            _amount(row.cost, ".4f"),
            _amount(row.latency, ".3f"),
            "yes" if row.unbeaten else "no",
        ]
        for row in task.sweep
    ]
    header = ["Model", task.figure, "Cost of 1,000 answers", "Median latency (s)", "Unbeaten"]
    return [_table(header, rows)]


def _setup(setup: RunSetup) -> Iterator[str]:
    yield "### What was run"
    drawn = setup.model_dump(
        include={"benchmark", "limit", "sample", "seed"}, exclude_defaults=True
    )
    yield _plain(f"{setup.created_at:%Y-%m-%d %H:%M} UTC, evalbus {setup.version} {_keys(drawn)}")
    models = [
        [
            model.name,
            _called(model.endpoint) if model.endpoint else ", ".join(model.answers),
            "; ".join(_keys(each.model_dump(exclude_none=True)) for each in model.prompts),
        ]
        for model in setup.models
    ]
    yield _table(["Model", "Answers from", "Prompt"], models)
    tasks = [[t.name, t.dataset, "; ".join(map(_scorer, t.scorers))] for t in setup.tasks]
    yield _table(["Task", "Data", "Scoring"], tasks)


def _called(endpoint: EndpointSetup) -> str:
    return f"{endpoint.model} at {endpoint.url} {_keys(endpoint.params)}"


def _scorer(scorer: ScorerSetup) -> str:
    judge = f" by {_called(scorer.endpoint)}" if scorer.endpoint else ""
    return f"{scorer.name} {_keys(scorer.options)}{judge}"


def _keys(values: Mapping[str, object]) -> str:
    pairs = (f"{name}={_cut(as_json(value))}" for name, value in values.items())
    return f"({', '.join(pairs)})" if values else ""


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _seconds(times: Percentiles | None) -> str:
    return f"{times.p50:.3f} / {times.p95:.3f}" if times else NO_VALUE


def _amount(value: float | None, form: str) -> str:
    return NO_VALUE if value is None else format(value, form)


def _with_interval(figure: Figure, info: FigureInfo, sign: str = "") -> str:
    return f"{number(figure.value, info, sign)} {interval(figure, info, sign)}".strip()


def _differences(comparisons: list[Comparison], info: FigureInfo) -> list[str]:
    """A table of one figure's pairs, if it has any."""
    rows = [
        [
            f"{each.a} − {each.b}" + (f" ({each.coverage})" if each.partial_coverage else ""),
            _with_interval(Figure(value=each.difference, low=each.low, high=each.high), info, "+"),
            p_value(each.p),
            each.better or "cannot tell",
        ]
        for each in comparisons
    ]
    return [_table([comparisons[0].figure, "Difference", "p", "Better"], rows)] if rows else []


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [map(_plain, header), ["---"] * len(header), *(map(_plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def junit_summary(report: Report) -> str:
    """One test for the run itself, and one for each gate. Only a pass is no failure."""
    suite = Element("testsuite", name=report.name)
    whole = SubElement(suite, "testcase", classname=report.name, name="the run completes")
    if report.status is not RunStatus.COMPLETED:
        SubElement(whole, "error", type=report.status, message=" ".join(report.notes))
    SubElement(whole, "system-out").text = report.verdict
    for gate in report.gates:
        group = f"{report.name}.{gate.task}"
        case = SubElement(suite, "testcase", classname=group, name=_gate_name(gate))
        if gate.outcome != "passed":
            SubElement(case, "failure", type=gate.outcome, message=gate.reason)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
    counts = {name: str(len(suite.findall(f".//{tag}"))) for name, tag in tags.items()}
    suite.attrib.update(counts)
    suites = Element("testsuites", counts)
    suites.append(suite)
    indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{printable(tostring(suites, "unicode"))}\n'


def _gate_name(gate: GateResult) -> str:
    limits = {"at least": gate.min, "at most": gate.max}
    conditions = [f"{words} {limit:g}" for words, limit in limits.items() if limit is not None]
    if gate.not_worse_than:
        conditions.append(f"not worse than {gate.not_worse_than} by more than {gate.margin:g}")
    within = f" in {gate.category}" if gate.category else ""
    return f"{gate.model}: {gate.figure}{within} {' and '.join(conditions)}"
