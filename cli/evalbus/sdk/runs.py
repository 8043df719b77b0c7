"""Runs: starting and steering them, and reading their results."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from evalbus.evalfile.loading import load_eval_file
from evalbus.sdk.catalogue import Datasets
from evalbus.sdk.http import Body, Http, path
from evalbus.sdk.lines import split_lines
from evalbus.sdk.review import RunReview
from evalbus.sdk.uploads import with_uploaded_data
from evalbus_shared.contracts.previews import DryRun, RequestPreview
from evalbus_shared.contracts.report import Plot, Report, RunComparison, SampleLine
from evalbus_shared.contracts.runs import LogLine, RescoreEstimate, Run
from evalbus_shared.errors import InvalidInputError

Only = Literal["wrong", "failed", "disagreeing"]

_FIRST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.02, 0.25, 1


class Runs:
    def __init__(self, http: Http, route: str, datasets: Datasets) -> None:
        self._http = http
        self._route = route
        self._datasets = datasets

    def create(self, spec: Body) -> Run:
        """Submit a spec in the eval file's shape, whose data is registered."""
        return self._http.post(self._route, Run, spec)

    def create_from_file(self, file: str | Path) -> Run:
        """Submit an eval file, after uploading the local files that it names."""
        loaded = load_eval_file(file)
        spec = with_uploaded_data(loaded, self._datasets)
        with loaded.document.naming_lines():
            return self.create(spec)

    def dry_run(self, spec: Body) -> DryRun:
        """The first requests of a spec and an estimate of its cost. No model is called."""
        return self._http.post(self._at("dry-run"), DryRun, spec)

    def get(self, run: str) -> Run:
        return self._http.get(self._at(run), Run)

    def list(
        self,
        *,
        status: str | None = None,
        benchmark: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Iterator[Run]:
        """Newest first."""
        pairs = [f"{name}={value}" for name, value in (labels or {}).items()]
        return self._http.each(self._route, Run, status=status, benchmark=benchmark, label=pairs)

    def wait(
        self,
        run: str,
        *,
        timeout: float | None = None,
        on_progress: Callable[[Run], None] | None = None,
    ) -> Run:
        """The run, once it is neither queued nor running. Raises `TimeoutError` before that."""
        started = time.monotonic()
        while True:
            latest = self.get(run)
            if on_progress:
                on_progress(latest)
            if not latest.status.is_active:
                return latest
            waited = time.monotonic() - started
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"run {run} is still {latest.status} after {timeout} s")
            time.sleep(_pause(latest, waited, timeout))

    def cancel(self, run: str) -> Run:
        return self._http.post(self._at(run, "cancel"), Run)

    def resume(
        self, run: str, *, budget: Body | None = None, credentials: Body | None = None
    ) -> Run:
        """Go on with an unfinished or failed run. What is left out stays as it was."""
        body = {"budget": budget, "credentials": credentials or {}}
        return self._http.post(self._at(run, "resume"), Run, body)

    def retry(self, run: str, *, credentials: Body | None = None) -> Run:
        """Ask again for the failed samples alone. `credentials` are for its inline models."""
        return self._http.post(self._at(run, "retry"), Run, {"credentials": credentials or {}})

    def rescore(self, run: str, spec: Body | None = None) -> Run:
        """Score the same answers again, with the `metrics`, `judge` or `judges` of its `tasks`."""
        return self._http.post(self._at(run, "rescore"), Run, spec)

    def estimate_rescore(self, run: str, spec: Body | None = None) -> RescoreEstimate:
        """The calls that `rescore` would make. Nothing is changed."""
        return self._http.post(self._at(run, "rescore", "dry-run"), RescoreEstimate, spec)

    def delete(self, run: str) -> None:
        self._http.tell("DELETE", self._at(run))

    def log(self, run: str) -> Iterator[LogLine]:
        return self._http.each(self._at(run, "log"), LogLine)

    def report(self, run: str, *, revision: int | None = None) -> Report:
        return self._http.get(self._at(run, "report"), Report, revision=revision)

    def plots(self, run: str, *, revision: int | None = None) -> Iterator[Plot]:
        return self._http.each(self._at(run, "plots"), Plot, revision=revision)

    def compare(
        self, run: str, other: str, *, model: str | None = None, other_model: str | None = None
    ) -> RunComparison:
        route = self._at(run, "compare", other)
        return self._http.get(route, RunComparison, model=model, other_model=other_model)

    def samples(
        self,
        run: str,
        *,
        model: str | None = None,
        task: str | None = None,
        category: str | None = None,
        only: Only | None = None,
        figure: str | None = None,
        revision: int | None = None,
    ) -> Iterator[SampleLine]:
        """One line for each answer, in dataset order. They are streamed."""
        route = f"{self._at(run)}/samples.jsonl"
        query = {"model": model, "task": task, "category": category, "only": only, "figure": figure}
        with self._http.stream(route, {**query, "revision": revision}) as response:
            for line in split_lines(response.iter_bytes()):
                yield SampleLine.model_validate_json(line)

    def sample_request(
        self,
        run: str,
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
        run: str,
        target: str | Path,
        *,
        model: str | None = None,
        task: str | None = None,
        category: str | None = None,
        only: Only | None = None,
        figure: str | None = None,
        revision: int | None = None,
    ) -> Path:
        """Save the samples as the target's name says: .jsonl, .csv or .xlsx."""
        route = f"{self._at(run)}/samples{_suffix(target, '.jsonl', '.csv', '.xlsx')}"
        query = {"model": model, "task": task, "category": category, "only": only, "figure": figure}
        return self._http.download(route, target, **query, revision=revision)

    def export_report(self, run: str, target: str | Path, *, revision: int | None = None) -> Path:
        """Save the report as the target's name says: .json, .html, .md, or .xml for JUnit."""
        suffix = _suffix(target, ".json", ".html", ".md", ".xml").removesuffix(".json")
        return self._http.download(f"{self._at(run)}/report{suffix}", target, revision=revision)

    def review(self, run: str) -> RunReview:
        return RunReview(self._http, self._at(run, "review"))

    def _at(self, *names: str) -> str:
        return self._route + path(*names)


def _suffix(target: str | Path, *known: str) -> str:
    suffix = Path(target).suffix.lower()
    if suffix not in known:
        raise InvalidInputError(f"end the file's name with one of {', '.join(known)}", str(target))
    return suffix


def _pause(run: Run, waited: float, timeout: float | None) -> float:
    """Long while the end is far off, since every look takes time from the run itself."""
    done = sum(stage.done for stage in run.progress)
    left = sum(stage.total for stage in run.progress) - done
    expected = waited * left / done if done else 0
    far_off = min(expected / 4, waited / 4, _LONGEST_PAUSE, (timeout or math.inf) - waited)
    return max(min(_FIRST_PAUSE + waited / 20, _USUAL_PAUSE), far_off)
