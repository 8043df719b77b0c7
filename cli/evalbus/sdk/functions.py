"""Calls a model that is a Python function, here, and hands its results to the server."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import JsonValue
from pydantic_core import from_json

from evalbus.evalfile.in_memory import Function, as_json
from evalbus.sdk.catalogue import Datasets
from evalbus.sdk.uploads import Uploader
from evalbus_shared.contracts.outputs import Failure, FunctionResult
from evalbus_shared.contracts.previews import DryRun, TaskPreview
from evalbus_shared.specs.evals import EvalSpec
from evalbus_shared.specs.models import ModelSpec

_LONGEST_ERROR = 2000

NumberedRow = tuple[int, dict[str, JsonValue]]


def call_functions(
    functions: dict[str, Function], spec: EvalSpec, preview: DryRun, datasets: Datasets
) -> None:
    """Gives each such model of the spec its `answers`, for the rows that the dry run would ask."""
    with TemporaryDirectory(prefix="evalbus-answers-") as folder, _loop_on_a_thread() as loop:
        for place, model in enumerate(spec.models):
            if isinstance(model, ModelSpec) and (function := functions.get(model.name)):
                model.answers = {}
                for number, task in enumerate(preview.tasks):
                    path = Path(folder, f"answers-{place}-{number}.jsonl")
                    rows = (row for row in _rows_of(task, datasets) for _ in range(spec.repeats))
                    _write(
                        path, _each(partial(_result, function, loop), rows, function.concurrency)
                    )
                    model.answers[task.name] = str(path)
                Uploader(datasets, Path(folder)).upload_answers(model, f"models[{place}].")


def _rows_of(task: TaskPreview, datasets: Datasets) -> Iterator[NumberedRow]:
    assert task.rows, "a dry run names them for a function"
    name, _, version = task.rows.dataset.partition("@")
    files = (datasets.rows(name, version=int(version), file=file) for file in task.rows.files)
    rows = enumerate(row.cells for row in chain.from_iterable(files))
    if task.rows.drawn is None:
        return islice(rows, task.samples)
    drawn = set(task.rows.drawn)
    return (each for each in rows if each[0] in drawn)


def _write(path: Path, results: Iterable[FunctionResult]) -> None:
    with path.open("wb") as file:
        for result in results:
            file.write(result.model_dump_json(exclude_defaults=True).encode() + b"\n")


def _each(
    call: Callable[[NumberedRow], FunctionResult], rows: Iterable[NumberedRow], at_once: int
) -> Iterator[FunctionResult]:
    """One at a time, a function runs on the caller's own thread."""
    if at_once == 1:
        yield from map(call, rows)
        return
    with ThreadPoolExecutor(at_once, "evalbus-function") as threads:
        running: set[Future[FunctionResult]] = set()
        for row in rows:
            if len(running) == at_once:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (each.result() for each in done)
            running.add(threads.submit(call, row))
        yield from (each.result() for each in as_completed(running))


def _result(
    function: Function, loop: asyncio.AbstractEventLoop, row: NumberedRow
) -> FunctionResult:
    number, cells = row
    try:
        value = function.call(deepcopy(cells))
        if inspect.isawaitable(value):
            value = asyncio.run_coroutine_threadsafe(
                _within(function.timeout, value), loop
            ).result()
        return FunctionResult(row=number, value=_as_answer(function, value))
    except Exception as error:
        words = str(error)[:_LONGEST_ERROR].encode(errors="backslashreplace").decode()
        return FunctionResult(row=number, raised=Failure(cause=type(error).__name__, detail=words))


def _as_answer(function: Function, value: object) -> JsonValue:
    if isinstance(value, Iterator | AsyncIterator):
        raise TypeError("the function returned a stream; join its parts")
    answer: JsonValue = from_json(as_json(value))
    if answer is None:
        raise ValueError(f"the function returned {value}")
    if function.gives_dicts and not isinstance(answer, dict):
        kind = type(value).__name__
        raise TypeError(f"`field` and `capture` need a dict, and the function returned a {kind}")
    return answer


async def _within(seconds: float, result: Awaitable[object]) -> object:
    async with asyncio.timeout(seconds):
        return await result


@contextmanager
def _loop_on_a_thread() -> Iterator[asyncio.AbstractEventLoop]:
    """The caller may be inside a loop of its own, as in a notebook, which now waits for us."""
    started: Future[asyncio.AbstractEventLoop] = Future()
    stopping: Future[None] = Future()

    async def serve() -> None:
        started.set_result(asyncio.get_running_loop())
        await asyncio.wrap_future(stopping)

    with ThreadPoolExecutor(1, "evalbus-loop") as thread:
        thread.submit(asyncio.run, serve())
        try:
            yield started.result()
        finally:
            stopping.set_result(None)
