"""Markdown for a pull request's comment, and JUnit XML for a CI system's test page."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalbus_reporter.rendering.numbers import interval, number, p_value
from evalbus_reporter.rendering.printable import printable
from evalbus_shared.contracts.report import Figure, GateResult, Report, TaskReport
from evalbus_shared.contracts.runs import RunStatus

# What starts markup, a link or a mention. An underscore inside a word starts nothing.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#@$!]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")


def markdown_summary(report: Report) -> str:
    blocks = [f"## {_plain(report.name)}", _plain(report.verdict), *map(_plain, report.notes)]
    if report.gates:
        rows = ([gate.outcome, gate.task, _gate_name(gate), gate.reason] for gate in report.gates)
        blocks.append(_table(["Gate", "Task", "Condition", "Reason"], rows))
    for task in report.tasks:
        blocks += [f"### {_plain(task.name)}", _score_table(report, task)]
        if differences := _differences(report, task):
            blocks.append(_table([task.figure or "", "Difference", "p", "Better"], differences))
    return "\n\n".join(blocks) + "\n"


def _score_table(report: Report, task: TaskReport) -> str:
    results = report.results_of(task.name)
    rows = [
        [name, *(f"{number(f.value, info)} {interval(f, info)}".strip() for f in figures)]
        for name, info in task.figures.items()
        if (figures := [result.figure(name) for result in results])
    ]
    rows.append(["samples", *(f"{result.samples:,}" for result in results)])
    rows.append(["errors", *(f"{result.errors:,}" for result in results)])
    return _table(["Figure", *report.models], rows)


def _differences(report: Report, task: TaskReport) -> list[list[str]]:
    rows = []
    for each in report.comparisons:
        if (each.task, each.figure) == (task.name, task.figure):
            info = task.figures[each.figure]
            ends = interval(Figure(low=each.low, high=each.high), info, "+")
            gap = f"{number(each.difference, info, '+')} {ends}".strip()
            rows.append(
                [f"{each.a} − {each.b}", gap, p_value(each.p), each.better or "cannot tell"]
            )
    return rows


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
    return f"{gate.model}: {gate.figure} {' and '.join(conditions)}"
