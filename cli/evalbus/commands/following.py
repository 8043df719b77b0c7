"""Follows a run to its end, shows and saves its results, and says what the exit status is."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

from evalbus.commands.common import Exit
from evalbus.commands.terminal import echo_json, output_to_stderr, warn
from evalbus.connecting import report_of
from evalbus.sdk.client import Client
from evalbus.sdk.functions import serve_while
from evalbus.sdk.runs import raise_for_bad_input
from evalbus_shared.domain.errors import ConflictError, EvalbusError, InvalidInputError
from evalbus_shared.domain.functions import UNSERVED
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import code_of
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.runs import Regression, Run, RunStatus, StageProgress
from evalbus_shared.views.numbers import kind_of, number

with lazy_imports():
    from rich import progress
    from rich.console import Console

    from evalbus.commands.tables import show_report
    from evalbus.worker.connection import Worker

_REPORT_FILES = ("report.json", "report.html", "report.md", "report.xml")
ShowProgress = Callable[[Run], None]

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_LOOKS = 0.5
_DOING = {"answer": "Answered", "score": "Scored", "judge": "Judged"}
_CALLED = {"judge": "judges", "function": "functions", "url": "URLs"}


def make_folder(out: Path | None) -> None:
    """Comes before the run, so that nobody pays for results that cannot be saved."""
    if out is None:
        return
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(
            f"cannot make the folder {out}: {error.strerror}", "--out"
        ) from None
    if not os.access(out, os.W_OK):
        raise InvalidInputError(f"cannot write to the folder {out}", "--out")


def follow_run(
    client: Client, run: Run, as_json: bool, out: Path | None, worker: "Worker | None" = None
) -> tuple[Exit, Run]:
    """Ctrl-C cancels the run, so that nothing is spent unwatched.

    With no server, a run that has sent a batch is only left, since that may take a day.
    """
    try:
        ended = wait_in_view(client, run, worker)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if not os.environ.get("EVALBUS_URL") and (left := client.runs.get(run.id)).batches:
            warn(
                f"Left run {run.id}. Its batches go on at the provider, and --resume picks them up."
                f"\nTo cancel them: evalbus runs cancel {run.id}"
            )
            return Exit.UNFINISHED, left
        warn("Cancelling. A second Ctrl-C leaves at once.")
        ended = _cancel(client, run)
    return conclude(client, ended, as_json, out), ended


def wait_in_view(client: Client, run: Run, worker: "Worker | None" = None) -> Run:
    aside = output_to_stderr() if worker else nullcontext()
    with _past_submission(run), _showing_progress(run) as show, aside:
        batches, awaited = _BatchLines(), set()

        def show_all(latest: Run) -> None:
            if (
                (trouble := latest.trouble)
                and code_of(trouble) in UNSERVED
                and trouble not in awaited
            ):
                awaited.add(trouble)
                warn(f"The run waits: {trouble}")
            batches.show(latest)
            show(latest)

        return serve_while(
            worker, lambda look: client.runs.wait(run.id, on_progress=look), show_all
        )


def see_batches_out(client: Client, run: Run) -> Run:
    """For a cancelled run with no server, where only this process can fetch what they finished."""
    if not all(batch.is_ended for batch in run.batches):
        warn("Cancelling its batches, which can take some minutes. Ctrl-C leaves at once.")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        while (run := client.runs.get(run.id)).has_batches_going:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    if run.trouble:
        warn(f"A batch may not be cancelled: {run.trouble}")
    return run


def conclude(client: Client, run: Run, as_json: bool, out: Path | None) -> Exit:
    raise_for_bad_input(run)
    with _past_submission(run):
        if report := report_of(client, run):
            present_report(client, report, as_json, out)
        elif as_json:
            echo_json(run)
    if run.status is not RunStatus.COMPLETED:
        warn(f"Run {run.id} is {run.status}" + (f": {run.failure.reason}" if run.failure else "."))
        return Exit.UNFINISHED
    if report and run.summary:
        _warn_of_regressions(report, run.summary.worse)
    if report and run.labels and any(gate.outcome == "failed" for gate in report.gates):
        warn(f"To make this run a baseline all the same: evalbus runs accept {run.id}")
    gate_failed = run.summary is not None and run.summary.gates_passed is False
    return Exit.GATE_FAILED if gate_failed else Exit.COMPLETED


def _warn_of_regressions(report: Report, regressions: list[Regression]) -> None:
    for each in regressions:
        where = f"{each.figure} of {each.model} on {each.task}"
        gap = number(abs(each.difference), kind_of(report.task(each.task), each.figure))
        basis = "" if each.paired else ", by an unpaired test"
        if each.compared != each.samples:
            basis = f", on {each.compared:,} of {each.samples:,} samples"
        warn(f"Worse than in run {each.previous}: {where}, by {gap}{basis}.")


def present_report(
    client: Client, report: Report, as_json: bool, out: Path | None, revision: int | None = None
) -> None:
    if out:
        for name in _REPORT_FILES:
            client.runs.export_report(report.id, out / name, revision=revision)
        client.runs.export_samples(report.id, out / "samples.jsonl", revision=revision)
    if as_json:
        echo_json(report)
    else:
        show_report(report)
    if out:
        warn(f"Saved the report and the samples. To read them, open {out / 'report.html'}")


def _cancel(client: Client, run: Run) -> Run:
    with _past_submission(run):
        with suppress(ConflictError):  # it has just ended by itself
            client.runs.cancel(run.id)
        return client.runs.wait(run.id)


@contextmanager
def _past_submission(run: Run) -> Iterator[None]:
    """From here on no error counts as bad input, whose exit status says that nothing was called."""
    try:
        yield
    except EvalbusError as error:
        raise EvalbusError(f"cannot follow run {run.id} to its results: {error}") from None


def _showing_progress(run: Run) -> AbstractContextManager[ShowProgress]:
    """On standard error: live bars on a terminal, and a line now and then in a log."""
    warn(f"Run {run.id}: {run.name}")
    return _bars() if sys.stderr.isatty() else nullcontext(_Lines().show)


@contextmanager
def _bars() -> Iterator[ShowProgress]:
    bars = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        "[red]{task.fields[errors]}",
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    preparing = bars.add_task("Checking the data", total=None, errors="")
    by_stage: dict[str, progress.TaskID] = {}

    def show(run: Run) -> None:
        bars.update(preparing, visible=run.status.is_active and not run.progress)
        for stage in run.progress:
            if stage.stage not in by_stage:
                by_stage[stage.stage] = bars.add_task(_doing(stage), errors="")
            bar = by_stage[stage.stage]
            bars.update(bar, completed=stage.done, total=stage.total, errors=_errors(stage))

    with bars:
        yield show


class _Lines:
    def __init__(self) -> None:
        self._last_line = ""
        self._last_time = time.monotonic()

    def show(self, run: Run) -> None:
        line = "; ".join(
            f"{_doing(stage)} {stage.done}/{stage.total} {_errors(stage)}".strip()
            for stage in run.progress
        )
        is_due = time.monotonic() - self._last_time >= _SECONDS_BETWEEN_LINES
        if line != self._last_line and (is_due or not run.status.is_active):
            warn(line)
            self._last_line, self._last_time = line, time.monotonic()


class _BatchLines:
    """A line whenever one of the run's batches has changed."""

    def __init__(self) -> None:
        self._shown: dict[int, str] = {}

    def show(self, run: Run) -> None:
        for batch in run.batches:
            name = f"Batch {batch.id}" if batch.id else "A batch"
            line = (
                f"{name} to {batch.model}: {batch.status}, {batch.done}/{batch.requests} answered"
            )
            line += f". {batch.trouble}" if batch.trouble else ""
            if line != self._shown.get(batch.number):
                warn(line)
                self._shown[batch.number] = line


def _doing(stage: StageProgress) -> str:
    if set(stage.scored_by) <= {"judge"}:
        return _DOING[stage.stage]
    return "Scored by " + " and ".join(_CALLED[kind] for kind in stage.scored_by)


def _errors(stage: StageProgress) -> str:
    return f"({stage.errors} failed)" if stage.errors else ""
