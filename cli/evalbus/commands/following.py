"""Follows a run to its end, shows and saves its results, and says what the exit status is."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalbus.commands.common import Exit
from evalbus.commands.progress import showing_progress
from evalbus.commands.tables import show_report
from evalbus.commands.terminal import echo_json, warn
from evalbus.connecting import raise_for_bad_input, report_of
from evalbus.sdk.client import Client
from evalbus_shared.domain.errors import ConflictError, EvalbusError, InvalidInputError
from evalbus_shared.domain.report import Report
from evalbus_shared.domain.runs import Regression, Run, RunStatus
from evalbus_shared.views.numbers import kind_of, number

_REPORT_FILES = ("report.json", "report.html", "report.md", "report.xml")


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


def follow_run(client: Client, run: Run, as_json: bool, out: Path | None) -> tuple[Exit, Run]:
    """Ctrl-C cancels the run, so that nothing is spent unwatched."""
    try:
        ended = wait_in_view(client, run)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        warn("Cancelling. A second Ctrl-C leaves at once.")
        ended = _cancel(client, run)
    return conclude(client, ended, as_json, out), ended


def wait_in_view(client: Client, run: Run) -> Run:
    with _past_submission(run), showing_progress(run) as show:
        return client.runs.wait(run.id, on_progress=show)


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
    tasks = {task.name: task for task in report.tasks}
    for each in regressions:
        where = f"{each.figure} of {each.model} on {each.task}"
        gap = number(abs(each.difference), kind_of(tasks[each.task], each.figure))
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
