"""report.html in the other language, made from a stored report when a reader asks for it."""

import asyncio

from evalbus_reporter.gathering.examples import Examples
from evalbus_reporter.rendering.page import html_page
from evalbus_shared.contracts.report import Report, TaskReport, TranslateReport
from evalbus_shared.contracts.sample_lines import SampleFilter
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.results.figures import FigureKey
from evalbus_shared.results.reader import Results

_CANDIDATES = 500  # The examples are chosen among this many, so that a large run takes no longer.


async def translate(blobs: Blobs, request: TranslateReport) -> str:
    results = await Results.open(blobs, request.report)
    report = await results.report()
    if report.language == request.language:
        return results.files.html
    report.language = request.language
    examples = {task.name: await _examples(results, report, task) for task in report.tasks}
    page = await asyncio.to_thread(html_page, report, await results.plots(), examples)
    key = f"{results.files.html}.{request.language}"
    await blobs.put(key, page.encode())
    return key


async def _examples(results: Results, report: Report, task: TaskReport) -> Examples:
    examples, one_model = Examples(), len(report.models) == 1
    if task.figure:
        wanted = SampleFilter(task=task.name, only="wrong" if one_model else "disagreeing")
        page = await results.samples(wanted, None, _CANDIDATES)
        name = task.figures[task.figure].name
        examples.add(page.items, FigureKey(task.figure.removesuffix(f".{name}"), name), one_model)
        examples.total = page.total
    return examples
