"""Turns a run's answers into a casebook, one chunk at a time."""

from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import ExitStack

from evalbus_review.casebook import Casebook, CasePage, PageInfo, StoredCase
from evalbus_review.cases import CaseMaker, choose
from evalbus_shared.domain.outputs import Answer, RecordId
from evalbus_shared.domain.samples import SampleChunk
from evalbus_shared.domain.steps import Manifest, Stage, StepId
from evalbus_shared.domain.text.album import Album
from evalbus_shared.platform.runtime.step import Step
from evalbus_shared.platform.store.images import image_key
from evalbus_shared.platform.store.records import Answers

_PAGE_CASES = 100
_PAGE_CHARACTERS = 500_000


async def build_casebook(step: Step) -> Casebook:
    manifest = await step.manifest()
    reviews = {task.name: task.review for task in step.plan.tasks if task.review}
    pages = [
        await _write_page(step, cases)
        for number, task in enumerate(step.plan.tasks)
        if task.review
        async for cases in _in_pages(_cases_of(step, manifest, number, task.review.sample))
    ]
    return Casebook(models=[model.name for model in step.plan.models], reviews=reviews, pages=pages)


async def _cases_of(
    step: Step, manifest: Manifest, task: int, wanted: int | None
) -> AsyncIterator[StoredCase]:
    name, layout = step.plan.tasks[task].name, step.layout.tasks[task]
    chunks = range(layout.first_chunk, manifest.stopped_at.get(task, layout.chunks.stop))
    sizes = layout.chunk_sizes[: len(chunks)]
    chosen = choose(sum(sizes), wanted, step.plan.seed, name)
    outputs = {output.step: output.key for output in manifest.outputs}
    first_id = 1 + sum(earlier.samples for earlier in step.layout.tasks[:task])
    start, maker = 0, CaseMaker(step.plan.tasks[task], len(step.plan.models))
    for chunk, size in zip(chunks, sizes, strict=True):
        if places := chosen[bisect_left(chosen, start) : bisect_left(chosen, start + size)]:
            samples = (await step.read(step.layout.chunk_key(chunk), SampleChunk)).samples
            with ExitStack() as stack:
                answers = await _answers_in(step, outputs, chunk, stack)
                for place in places:
                    sample = samples[place - start]
                    if given := _given(answers, RecordId(sample.position, repeat=0)):
                        yield maker.make(first_id + place, sample, given)
                        await _store_images(step, maker.album)
        start += size


async def _store_images(step: Step, album: Album) -> None:
    while album.unstored:
        name, data = album.unstored.popitem()
        await step.blobs.put(image_key(step.prefix, name), data)


async def _answers_in(
    step: Step, outputs: dict[StepId, str], chunk: int, stack: ExitStack
) -> dict[str, Answers]:
    by_model = {}
    for number, model in enumerate(step.plan.models):
        if key := outputs.get(StepId(stage=Stage.ANSWER, chunk=chunk, models=(number,))):
            path = await step.download(key)
            stack.callback(path.unlink)
            by_model[model.name] = stack.enter_context(Answers(path))
    return by_model


def _given(by_model: dict[str, Answers], id: RecordId) -> dict[str, Answer]:
    """The answers whose calls did not fail."""
    found = {model: answers[id] for model, answers in by_model.items() if id in answers}
    return {model: answer for model, answer in found.items() if answer.error is None}


async def _in_pages(cases: AsyncIterator[StoredCase]) -> AsyncIterator[list[StoredCase]]:
    page: list[StoredCase] = []
    characters = 0
    async for case in cases:
        page.append(case)
        characters += len(case.model_dump_json())
        if len(page) == _PAGE_CASES or characters >= _PAGE_CHARACTERS:
            yield page
            page, characters = [], 0
    if page:
        yield page


async def _write_page(step: Step, cases: list[StoredCase]) -> PageInfo:
    key = await step.write(CasePage(cases=cases))
    first, last = cases[0], cases[-1]
    return PageInfo(key=key, task=first.task, first=first.id, last=last.id, size=len(cases))
