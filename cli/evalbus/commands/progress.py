"""A run's progress on standard error: live bars on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from evalbus.commands.terminal import warn
from evalbus_shared.domain.runs import Run, StageProgress

ShowProgress = Callable[[Run], None]

_SECONDS_BETWEEN_LINES = 5
_DOING = {"answer": "Answered", "score": "Scored", "judge": "Judged"}


def showing_progress(run: Run) -> AbstractContextManager[ShowProgress]:
    warn(f"Run {run.id}: {run.name}")
    return _bars() if sys.stderr.isatty() else nullcontext(_Lines().show)


@contextmanager
def _bars() -> Iterator[ShowProgress]:
    from rich import progress
    from rich.console import Console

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
                by_stage[stage.stage] = bars.add_task(_DOING[stage.stage], errors="")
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
            f"{_DOING[stage.stage]} {stage.done}/{stage.total} {_errors(stage)}".strip()
            for stage in run.progress
        )
        is_due = time.monotonic() - self._last_time >= _SECONDS_BETWEEN_LINES
        if line != self._last_line and (is_due or not run.status.is_active):
            warn(line)
            self._last_line, self._last_time = line, time.monotonic()


def _errors(stage: StageProgress) -> str:
    return f"({stage.errors} failed)" if stage.errors else ""
