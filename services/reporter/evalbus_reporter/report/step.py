"""The report step: reads a run chunk by chunk, and stores its report."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine, Iterator
from copy import copy
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, get_args
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.typing import NDArray

from evalbus_reporter.compare.baselines import Baseline, Baselines, GateOnModel
from evalbus_reporter.compare.earlier import Subject
from evalbus_reporter.compare.history import regressions
from evalbus_reporter.compare.memos import Memos
from evalbus_reporter.compare.samples import SampleSet
from evalbus_reporter.compare.stored import LABELLED, PARTS, entry_name
from evalbus_reporter.report.assembling import assemble, summary_of, too_many_errors
from evalbus_reporter.report.gathering.chunks import download_chunk
from evalbus_reporter.report.gathering.digest import Digest, digest_chunk
from evalbus_reporter.report.gathering.joining import Joiner
from evalbus_reporter.report.gathering.pages import IndexBuilder, TaskPages
from evalbus_reporter.report.gathering.tally import Tally
from evalbus_reporter.report.sections.calibration import scale_problem
from evalbus_reporter.report.sections.task import TaskSections, task_sections
from evalbus_shared.domain.labelling import labellings
from evalbus_shared.domain.outputs import RatedCase, Ratings
from evalbus_shared.domain.report import Report, ReportFiles
from evalbus_shared.domain.runs import CompletedRun, Regression, RunInputs, RunStatus
from evalbus_shared.domain.sample_lines import SampleFilter
from evalbus_shared.domain.steps import Manifest, Output, StepResult
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.background import in_order, retry_while_unavailable
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.process.scratch import scratch_folder
from evalbus_shared.platform.runtime.step import Step
from evalbus_shared.platform.store import storage
from evalbus_shared.views.exports import export
from evalbus_shared.views.files import ReportFormat, report_file, run_link
from evalbus_shared.views.lookup_writing import LookupWriter
from evalbus_shared.views.reader import Results


async def report(step: Step, backends: Backends) -> StepResult:
    manifest = await step.manifest()
    ratings = await step.read(manifest.ratings, Ratings) if manifest.ratings else Ratings(cases=[])
    with TemporaryDirectory(prefix="evalbus-report-") as folder, TemporaryFile(dir=folder) as facts:
        lookup = LookupWriter(facts)
        writer = _ReportWriter(step, backends, manifest, ratings.cases, Path(folder), lookup)
        sections = [await writer.add_task(number) for number in range(len(step.plan.tasks))]
        whole = assemble(step.plan, manifest, sections)
        files = await writer.store(whole)
        if step.plan.output:
            await retry_while_unavailable(
                partial(_copy_to_output, step, backends, files, Path(folder))
            )
    output = await step.write(files)
    worse = []
    if whole.status is RunStatus.COMPLETED:
        worse = await retry_while_unavailable(partial(_got_worse, step, backends, manifest, output))
    summary = summary_of(whole, worse)
    return StepResult(output=output, summary=summary, failure=too_many_errors(whole))


async def _got_worse(
    step: Step, backends: Backends, manifest: Manifest, report_key: str
) -> list[Regression]:
    plan = step.plan
    run = CompletedRun(
        id=plan.run,
        name=plan.name,
        labels=plan.labels,
        created_at=manifest.created_at,
        models=[model.name for model in plan.models],
        tasks=[task.name for task in plan.tasks],
        report=report_key,
    )
    return await regressions(Memos(backends, plan.workspace), run)


class _ReportWriter:
    """Takes one task at a time. Whatever needs the processor runs off the event loop."""

    def __init__(
        self,
        step: Step,
        backends: Backends,
        manifest: Manifest,
        cases: list[RatedCase],
        folder: Path,
        lookup: LookupWriter,
    ) -> None:
        assert step.assignment.layout
        self._step = step
        self._memos = Memos(backends, step.plan.workspace)
        self._inputs = RunInputs(plan=step.assignment.plan, layout=step.assignment.layout)
        self._manifest = manifest
        self._cases = cases
        self._folder = folder
        self._outputs: dict[int, list[Output]] = defaultdict(list)
        for output in manifest.outputs:
            self._outputs[output.step.chunk].append(output)
        self._index = IndexBuilder()
        self._lookup = lookup
        self._series: dict[str, str] = {}

    async def add_task(self, number: int) -> TaskSections:
        plan, halts = self._step.plan, self._manifest.halts
        task, layout = plan.tasks[number], self._step.layout.tasks[number]
        chunks = range(
            layout.first_chunk, self._manifest.stopped_at.get(number, layout.chunks.stop)
        )
        cases = [case for case in self._cases if case.task == task.name]
        spent = [each for each in self._manifest.spent if each.task == number]
        joiner = Joiner(plan, task, halts, cases)
        with TemporaryFile(dir=self._folder) as numbers, TemporaryFile(dir=self._folder) as lines:
            tally = Tally(plan, task, layout, joiner.figures, cases, spent, numbers)
            pages = TaskPages(lines, layout.samples, tally.models)
            await self._gather(chunks, joiner, tally, pages)
            await self._store(pages.pages())
            categories = await asyncio.to_thread(tally.categories.positions)
            await asyncio.to_thread(self._index.add_task, task.name, pages, categories)
            self._series[task.name] = await self._store_series(tally)
            used = sum(layout.chunk_sizes[: len(chunks)])
            out_of_budget = any(halt.kind == "budget" for halt in halts)
            with scratch_folder() as folder:
                baselines = await retry_while_unavailable(
                    partial(self._baselines, number, used, folder)
                )
                return await asyncio.to_thread(task_sections, tally, used, out_of_budget, baselines)

    async def _gather(self, chunks: range, joiner: Joiner, tally: Tally, pages: TaskPages) -> None:
        # The samples that a stopped model never got are its errors, so those chunks are read too.
        has_stopped_model = any(halt.kind == "endpoint" for halt in self._manifest.halts)
        reads_all = has_stopped_model or tally.layout.prepared
        wanted = [chunk for chunk in chunks if reads_all or self._outputs[chunk]]
        figures, is_shuffled = joiner.figures, joiner.plan.stop is not None

        def add(digest: Digest) -> None:
            tally.add(digest)
            pages.add(digest.lines)
            self._lookup.add(tally.task.name, digest.lines.facts)
            digest.lines.path.unlink()

        async def jobs() -> AsyncIterator[Coroutine[Any, Any, Digest]]:
            for chunk in wanted:
                yield self._digest(chunk, joiner)

        async with in_order(jobs()) as digests:
            for chunk in wanted:
                digest = await anext(digests)
                figures.merge(digest.figures.groups)
                if digest.figures.choices_made() != figures.choices_made():
                    digest = await self._digest(chunk, joiner)
                await asyncio.to_thread(add, digest)
                positions = digest.lines.facts.positions
                if positions and not is_shuffled and chunk != wanted[-1]:
                    await self._store(pages.pages(end=positions[-1] + 1))
        figures.complete()

    async def _digest(self, chunk: int, joiner: Joiner) -> Digest:
        step, layout = self._step, self._step.layout.layout_of(chunk)
        with scratch_folder() as folder:
            files = await download_chunk(step, chunk, self._outputs[chunk], folder)
            own = copy(joiner)
            own.figures = joiner.figures.copy()
            work = partial(digest_chunk, own, layout, files, self._folder / f"lines-{chunk}")
            return await compute(work, heavy=step.plan.is_large(layout))

    async def _store(self, pages: Iterator[tuple[bytes, int]]) -> None:
        while page := await asyncio.to_thread(next, pages, None):
            lines, samples = page
            self._index.add_page(await self._step.write_bytes(lines, "jsonl"), samples)

    async def _store_series(self, tally: Tally) -> str:
        await asyncio.to_thread(_write_series, tally, path := self._folder / "series.npz")
        return await self._step.write_file(path, "npz")

    async def _baselines(self, task: int, asked: int, folder: Path) -> dict[GateOnModel, Baseline]:
        plan = self._step.plan
        samples = SampleSet.of(self._inputs, plan, self._step.layout, task)
        subject = Subject(plan.run, plan.tasks[task].name, samples, asked)
        return await Baselines(self._memos, plan, subject, before=plan.run).fetch(folder)

    async def store(self, whole: Report) -> ReportFiles:
        with (path := self._folder / "lookup").open("wb") as file:
            parts = await asyncio.to_thread(self._lookup.write, whole, file)
        lookup = await self._step.write_file(path, "bin")
        index = await asyncio.to_thread(self._index.index, lookup, parts)
        report, samples = await asyncio.gather(self._step.write(whole), self._step.write(index))
        return ReportFiles(report=report, samples=samples, series=self._series, inputs=self._inputs)


async def _copy_to_output(step: Step, backends: Backends, files: ReportFiles, folder: Path) -> None:
    """report.json comes last, so that whoever waits for it finds the rest in place."""
    assert step.plan.output
    prefix = f"{storage.output_prefix(step.plan.workspace, step.plan.output)}{step.plan.run}/"
    results, samples = Results(step.blobs, files), folder / "samples.jsonl"
    with samples.open("wb") as file:
        async for block in export(results, SampleFilter(), "jsonl"):
            file.write(block)
    await step.blobs.upload(f"{prefix}{samples.name}", samples)
    link = run_link(backends.settings.public_url, step.plan.workspace, step.plan.run)
    for form in get_args(ReportFormat):
        await step.blobs.put(f"{prefix}report.{form}", await report_file(results, form, link=link))
    await step.blobs.put(f"{prefix}report.json", await step.blobs.get(files.report))


def _write_series(tally: Tally, path: Path) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        _add_array(archive, "data", np.array(tally.task.file_hashes()))
        if tally.clusters is not None:
            _add_array(archive, "clusters", tally.clusters)
        for figure, info in tally.figures.all().items():
            for model in tally.models if info.kind != "count" else []:
                for part, values in tally.series(model, figure).arrays().items():
                    if part in PARTS and (part != "failed" or values.any()):
                        _add_array(archive, entry_name(model, str(figure), part), values)
        held = (each for each in labellings(tally.task) if each.against)
        for labelling, model in product(held, tally.models):
            name = entry_name(model, labelling.label, LABELLED)
            entries = tally.labelled_entries(model, labelling)
            _add_array(archive, name, entries[:0] if scale_problem(tally, labelling) else entries)
        _add_array(archive, "causes", np.array(json.dumps([*tally.counts.causes])))
        for model in tally.models:
            for label, rows in tally.causes(model).rows.items():
                if len(rows):
                    _add_array(archive, entry_name(model, label, "causes"), rows)


def _add_array(archive: ZipFile, name: str, values: NDArray[Any]) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.save(file, values, allow_pickle=False)
