"""Runs: starting and steering them, and reading their results."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import JsonValue

from evalbus.evalfile.functions import OwnFunctions, has_callables, refuse_paths
from evalbus.evalfile.loading import Source, is_local, load_eval_file, load_rescoring
from evalbus.sdk.catalogue import Datasets
from evalbus.sdk.functions import Functions, serve_while, working
from evalbus.sdk.http import Body, Http, Resource, lines_of
from evalbus.sdk.review import RunReview
from evalbus.sdk.uploads import with_uploaded_data
from evalbus_shared.domain.comparing import (
    Change,
    ChangedSample,
    HistoryPoint,
    RunComparison,
)
from evalbus_shared.domain.errors import EvalbusError, InvalidInputError
from evalbus_shared.domain.previews import DryRun, RequestPreview
from evalbus_shared.domain.report import Plot, Report
from evalbus_shared.domain.runs import LogLine, RescoreEstimate, Run
from evalbus_shared.domain.sample_lines import SampleLine
from evalbus_shared.domain.sample_size import SampleSize
from evalbus_shared.domain.specs.evals import EvalSpec

Only = Literal["wrong", "failed", "disagreeing", "mislabelled", "split"]
RunId = str | Run | Report
Records = list[dict[str, JsonValue]]

_EXPORTS = (".jsonl", ".csv", ".xlsx", ".parquet")
_SHORTEST_WAIT, _LONGEST_WAIT = 0.25, 1


class Runs(Resource):
    """Wherever it says `run`, that is an id, or a `Run` or a `Report` that has one."""

    def __init__(self, http: Http, route: str, datasets: Datasets, functions: Functions) -> None:
        super().__init__(http, route)
        self._functions = functions
        self._own_functions: dict[str, OwnFunctions] = {}  # by run
        self._datasets = datasets

    def create(self, spec: Source) -> Run:
        """Submit a spec in the eval file's shape. One with local data is treated as a file is."""
        if is_local(spec):
            return self.create_from_file(spec)
        return self._http.post(self._route, Run, cast(Body, spec))

    def create_from_file(self, file: Source) -> Run:
        """Submit an eval file, after uploading its local data.

        If it brings functions of its own, this returns once the run has no more calls for them.
        """
        loaded = load_eval_file(file)
        spec, own = with_uploaded_data(loaded, self._datasets), loaded.in_memory.functions
        with loaded.document.naming_lines():
            run = self.create(spec)
        if own.served:
            self._own_functions[run.id] = own
            raise_for_bad_input(run := self._serving(run))
        return run

    def dry_run(self, spec: Source) -> DryRun:
        """The first requests of a spec or a file, and its likely cost. Nothing is called."""
        if not is_local(spec):
            return self._http.post(self._at("dry-run"), DryRun, cast(Body, spec))
        loaded = load_eval_file(spec)
        uploaded = with_uploaded_data(loaded, self._datasets)
        with loaded.document.naming_lines():
            return self.dry_run(uploaded)

    def spec(self, run: RunId) -> dict[str, JsonValue]:
        """What the run does, without secrets. `create` takes it, changed or as it is."""
        spec = self._http.get(self._at(run, "spec"), EvalSpec)
        written = spec.model_dump(mode="json", exclude_defaults=True)
        refuse_paths(written)
        return written

    def get(self, run: RunId) -> Run:
        return self._http.get(self._at(run), Run)

    def list(
        self,
        *,
        status: str | None = None,
        benchmark: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Iterator[Run]:
        """Newest first."""
        query = {"status": status, "benchmark": benchmark}
        return self._http.each(self._route, Run, **query, label=_pairs(labels))

    def wait(
        self,
        run: RunId,
        *,
        timeout: float | None = None,
        on_progress: Callable[[Run], None] | None = None,
    ) -> Run:
        """The run, once it is neither queued nor running. Raises `TimeoutError` before that."""
        started = time.monotonic()
        deadline = math.inf if timeout is None else started + timeout
        with self._http.waiting():
            while True:
                now = time.monotonic()
                # Every look takes time from the run itself, and its end cuts the wait short.
                wait = min(max(_SHORTEST_WAIT, (now - started) / 8), _LONGEST_WAIT, deadline - now)
                latest = self._http.get(self._at(run), Run, wait=f"{max(wait, 0):.3f}")
                if on_progress:
                    on_progress(latest)
                if not latest.status.is_active:
                    return latest
                if time.monotonic() >= deadline:
                    raise TimeoutError(
                        f"run {latest.id} is still {latest.status} after {timeout} s"
                    )

    def cancel(self, run: RunId) -> Run:
        return self._http.post(self._at(run, "cancel"), Run)

    def resume(
        self, run: RunId, *, budget: Body | None = None, credentials: Body | None = None
    ) -> Run:
        """Go on with an unfinished or failed run. What is left out stays as it was."""
        body = {"budget": budget, "credentials": credentials or {}}
        return self._serving(run, partial(self._http.post, self._at(run, "resume"), Run, body))

    def retry(self, run: RunId, *, credentials: Body | None = None) -> Run:
        """Ask again for the failed samples alone. `credentials` are for its inline models."""
        body = {"credentials": credentials or {}}
        return self._serving(run, partial(self._http.post, self._at(run, "retry"), Run, body))

    def rescore(self, run: RunId, spec: Body | None = None) -> Run:
        """Score the same answers again, with the `metrics`, `judge` or `judges` of its `tasks`."""
        spec = self._with_functions_named(run, spec)
        return self._serving(run, partial(self._http.post, self._at(run, "rescore"), Run, spec))

    def estimate_rescore(self, run: RunId, spec: Body | None = None) -> RescoreEstimate:
        """The calls that `rescore` would make. Nothing is changed."""
        spec = self._with_functions_named(run, spec)
        return self._http.post(self._at(run, "rescore", "dry-run"), RescoreEstimate, spec)

    def accept(self, run: RunId, accept: bool = True) -> Run:
        """Let it be the baseline that labels find, although its own gates failed."""
        route = self._at(run, "accept")
        return self._http.put(route, Run, {}) if accept else self._http.delete(route, Run)

    def keep(self, run: RunId, keep: bool = True) -> Run:
        """Mark a run so that it never expires, or with False take the mark off."""
        route = self._at(run, "keep")
        return self._http.put(route, Run, {}) if keep else self._http.delete(route, Run)

    def delete(self, run: RunId) -> None:
        self._http.tell("DELETE", self._at(run))

    def log(self, run: RunId) -> Iterator[LogLine]:
        return self._http.each(self._at(run, "log"), LogLine)

    def report(self, run: RunId, *, revision: int | None = None) -> Report:
        return self._http.get(self._at(run, "report"), Report, revision=revision)

    def plots(self, run: RunId, *, revision: int | None = None) -> Iterator[Plot]:
        return self._http.each(self._at(run, "plots"), Plot, revision=revision)

    def compare(
        self,
        run: RunId,
        other: RunId,
        *,
        model: str | None = None,
        other_model: str | None = None,
        task: str | None = None,
        other_task: str | None = None,
    ) -> RunComparison:
        """Models and tasks pair by name, unless they are given."""
        pairs = {"model": model, "other_model": other_model, "task": task, "other_task": other_task}
        return self._http.get(self._at(run, "compare", other), RunComparison, **pairs)

    def plan(
        self,
        run: RunId,
        difference: float | None = None,
        *,
        power: float | None = None,
        margin: float | None = None,
        task: str | None = None,
        figure: str | None = None,
        model: str | None = None,
    ) -> SampleSize:
        """The samples that would decide a true difference, or a gate, with this run as a pilot."""
        query: dict[str, Any] = {"difference": difference, "power": power, "margin": margin}
        chosen = {"task": task, "figure": figure, "model": model}
        return self._http.get(self._at(run, "plan"), SampleSize, **query, **chosen)

    def changed_samples(
        self,
        run: RunId,
        other: RunId,
        *,
        only: Change | None = None,
        figure: str | None = None,
        **pairs: str | None,
    ) -> Iterator[ChangedSample]:
        """The samples that two runs score differently. `worse` means worse in `run`.

        It also takes the `pairs` of `compare`, a `search`, and a `sort`: `change`, `score` or
        `other_score`, falling with `-` in front.
        """
        route = f"{self._at(run, 'compare', other)}/samples.jsonl"
        with self._http.stream(route, {"only": only, "figure": figure, **pairs}) as response:
            for line in lines_of(response):
                yield ChangedSample.model_validate_json(line)

    def export_changed_samples(
        self,
        run: RunId,
        other: RunId,
        target: str | Path,
        *,
        only: Change | None = None,
        figure: str | None = None,
        **pairs: str | None,
    ) -> Path:
        """Save them as the target's name says: .jsonl, .csv, .xlsx or .parquet."""
        suffix = _suffix(target, *_EXPORTS)
        route = f"{self._at(run, 'compare', other)}/samples{suffix}"
        return self._http.download(route, target, only=only, figure=figure, **pairs)

    def history(
        self,
        figure: str | None = None,
        *,
        task: str | None = None,
        model: str | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        last: int | None = None,
    ) -> Iterator[HistoryPoint]:
        """A figure over the completed runs, oldest first. By default, each task's lead figure."""
        route = f"{self._route.removesuffix('/runs')}/history"
        query = {"figure": figure, "task": task, "model": model, "name": name}
        return self._http.each(route, HistoryPoint, **query, label=_pairs(labels), last=last)

    def samples(
        self,
        run: RunId,
        *,
        model: str | None = None,
        task: str | None = None,
        category: str | None = None,
        only: Only | None = None,
        figure: str | None = None,
        cause: str | None = None,
        search: str | None = None,
        sort: str | None = None,
        revision: int | None = None,
    ) -> Generator[SampleLine, None, None]:
        """One line for each answer, streamed.

        They are in dataset order, unless `sort` names a figure, `latency` or `length`. A `-` in
        front makes the order fall.
        """
        route = f"{self._at(run)}/samples.jsonl"
        query = {"model": model, "task": task, "category": category, "only": only, "figure": figure}
        query |= {"cause": cause, "search": search, "sort": sort}
        with self._http.stream(route, {**query, "revision": revision}) as response:
            for line in lines_of(response):
                yield SampleLine.model_validate_json(line)

    def sample_records(self, run: RunId, **filters: Any) -> Records:
        """The answers as flat rows for a data frame. It takes the filters of `samples`."""
        lines = [*self.samples(run, **filters)]
        figures = {figure for line in lines for figure in line.flat_scores()}
        return [line.record(figures) for line in lines]

    def sample_request(
        self,
        run: RunId,
        position: int,
        *,
        task: str | None = None,
        model: str | None = None,
        repeat: int = 0,
    ) -> RequestPreview:
        """The request that a model was sent for the sample at that position, without headers."""
        query = {"position": position, "task": task, "model": model, "repeat": repeat}
        return self._http.get(self._at(run, "samples", "request"), RequestPreview, **query)

    def export_samples(
        self,
        run: RunId,
        target: str | Path,
        *,
        model: str | None = None,
        task: str | None = None,
        category: str | None = None,
        only: Only | None = None,
        figure: str | None = None,
        cause: str | None = None,
        search: str | None = None,
        sort: str | None = None,
        revision: int | None = None,
    ) -> Path:
        """Save the samples as the target's name says: .jsonl, .csv, .xlsx or .parquet."""
        route = f"{self._at(run)}/samples{_suffix(target, *_EXPORTS)}"
        query = {"model": model, "task": task, "category": category, "only": only, "figure": figure}
        query |= {"cause": cause, "search": search, "sort": sort}
        return self._http.download(route, target, **query, revision=revision)

    def export_report(self, run: RunId, target: str | Path, *, revision: int | None = None) -> Path:
        """Save the report as the target's name says: .json, .html, .md, or .xml for JUnit."""
        suffix = _suffix(target, ".json", ".html", ".md", ".xml").removesuffix(".json")
        return self._http.download(f"{self._at(run)}/report{suffix}", target, revision=revision)

    def review(self, run: RunId) -> RunReview:
        return RunReview(self._http, self._at(run, "review"))

    def _with_functions_named(self, run: RunId, spec: Body | None) -> Body | None:
        if not (isinstance(spec, Mapping) and has_callables(spec)):
            return spec
        return load_rescoring(spec, self._own_functions.setdefault(_id_of(run), OwnFunctions()))

    def _serving(self, run: RunId, start: Callable[[], Run] | None = None) -> Run:
        """Serves the functions that this client brought to the run, for as long as it needs them.

        Without them it could only wait, so it is cancelled if that is cut short.
        """
        own = self._own_functions.get(_id_of(run)) or OwnFunctions()
        if start and not own.served:
            return start()

        def look(latest: Run) -> None:
            if not own.are_needed_by(latest):
                raise _NotNeededError(latest)

        started = None if start else run
        try:
            with working(self._functions, own.served, _id_of(run)) as worker:
                started = start() if start else run
                return serve_while(worker, lambda each: self.wait(run, on_progress=each), look)
        except _NotNeededError as done:
            return done.run
        except BaseException:
            with suppress(EvalbusError):
                if started:
                    self.cancel(run)
            raise

    def _at(self, *names: RunId | int) -> str:
        ids = [each.id if isinstance(each, Run | Report) else each for each in names]
        for wrong in (each for each in ids if not isinstance(each, str | int)):
            raise InvalidInputError(f"give a run or its id, not {type(wrong).__name__}", "run")
        return super()._at(*ids)


class _NotNeededError(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


def raise_for_bad_input(ended: Run) -> None:
    if ended.failure and ended.failure.kind == "input":
        raise InvalidInputError(ended.failure.reason)


def _id_of(run: RunId) -> str:
    return run.id if isinstance(run, Run | Report) else run


def _pairs(labels: Mapping[str, str] | None) -> list[str]:
    return [f"{name}={value}" for name, value in (labels or {}).items()]


def _suffix(target: str | Path, *known: str) -> str:
    suffix = Path(target).suffix.lower()
    if suffix not in known:
        raise InvalidInputError(f"end the file's name with one of {', '.join(known)}", str(target))
    return suffix
