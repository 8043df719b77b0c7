"""`evalbus runs` and `evalbus events`."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from evalbus.commands.listing import server, show_deleted, show_many, show_one
from evalbus.commands.options import Data, Json, Labels, Out, group, labels_in
from evalbus.commands.terminal import say, say_json, say_yaml, warn

if TYPE_CHECKING:
    from evalbus.sdk.client import Client
    from evalbus_shared.contracts.runs import Run

app = group("Follow, steer and read runs.")

RunId = Annotated[str, typer.Argument(metavar="ID")]
Revision = Annotated[int | None, typer.Option(min=1, help="An earlier one, by its number.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it, and end as `evalbus run` does.")]


@app.command("list")
def list_runs(
    status: str | None = None,
    benchmark: str | None = None,
    label: Labels = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9)] = 50,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    from evalbus.commands.tables import show_runs

    with server() as client:
        found = client.runs.list(status=status, benchmark=benchmark, labels=labels_in(label))
        runs = list(islice(found, limit))
    return say_json(runs) if as_json else show_runs(runs)


@app.command()
def get(run: RunId, as_json: Json = False) -> None:
    """Show a run's status and progress."""
    with server() as client:
        show_one(client.runs.get(run), as_json)


@app.command()
def log(run: RunId, as_json: Json = False) -> None:
    """Show what happened in a run."""
    with server() as client:
        show_many(client.runs.log(run), as_json, "time", "level", "message")


@app.command()
def wait(run: RunId, as_json: Json = False, out: Out = None) -> None:
    """Follow a run, and end as `evalbus run` does. Ctrl-C leaves it running."""
    _act(lambda client: client.runs.get(run), as_json, wait=True, out=out)


@app.command()
def report(run: RunId, as_json: Json = False, out: Out = None, revision: Revision = None) -> None:
    """Show a run's report."""
    from evalbus.commands.following import make_folder, present_report

    make_folder(out)
    with server() as client:
        present_report(client, client.runs.report(run, revision=revision), as_json, out, revision)


@app.command()
def samples(
    run: RunId,
    model: str | None = None,
    task: str | None = None,
    only: Literal["wrong", "failed", "disagreeing"] | None = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save all as .jsonl, .csv or .xlsx.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to show.")] = 20,
    as_json: Json = False,
    figure: Annotated[
        str | None, typer.Option(metavar="METRIC.FIGURE", help="What --only goes by.")
    ] = None,
    revision: Revision = None,
) -> None:
    """Show a run's answers. --json and --export give their scores too."""
    wanted: dict[str, Any] = {"model": model, "task": task, "only": only}
    wanted |= {"figure": figure, "revision": revision}
    with server() as client:
        if export:
            client.runs.export_samples(run, export, **wanted)
            return say_json({"saved": export}) if as_json else say(f"Saved {export}.")
        lines = islice(client.runs.samples(run, **wanted), limit)
        return show_many(lines, as_json, "id", "model", "input", "reference", "answer", "error")


@app.command()
def spec(run: RunId, as_json: Json = False) -> None:
    """Print what a run does, without secrets, as an eval file that can be run again."""
    with server() as client:
        written = client.runs.spec(run)
    return say_json(written) if as_json else say_yaml(written)


@app.command()
def compare(
    run: RunId,
    other: str,
    as_json: Json = False,
    only: Annotated[
        Literal["worse", "better"] | None, typer.Option(help="List these samples of the first run.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the samples that differ.")
    ] = None,
    figure: Annotated[
        str | None,
        typer.Option(metavar="METRIC.FIGURE", help="By default, samples go by the lead."),
    ] = None,
    model: str | None = None,
    other_model: str | None = None,
    task: str | None = None,
    other_task: str | None = None,
) -> None:
    """Compare two runs sample by sample. Models and tasks pair by name, unless they are given."""
    from evalbus.commands.tables import show_changed_samples, show_run_comparison

    pairs = {"model": model, "other_model": other_model, "task": task, "other_task": other_task}
    with server() as client:
        if export:
            client.runs.export_changed_samples(
                run, other, export, only=only, figure=figure, **pairs
            )
            return say_json({"saved": export}) if as_json else say(f"Saved {export}.")
        if only:
            changed = list(
                client.runs.changed_samples(run, other, only=only, figure=figure, **pairs)
            )
            return say_json(changed) if as_json else show_changed_samples(changed)
        compared, report = client.runs.compare(run, other, **pairs), client.runs.report(run)
    if figure:
        compared.comparisons = [each for each in compared.comparisons if each.figure == figure]
        if not compared.comparisons:
            raise typer.BadParameter("the runs do not both have it", param_hint="--figure")
    return say_json(compared) if as_json else show_run_comparison(compared, report)


@app.command()
def history(
    figure: Annotated[
        str | None, typer.Option(metavar="METRIC.FIGURE", help="By default, each task's lead.")
    ] = None,
    task: str | None = None,
    model: str | None = None,
    name: Annotated[str | None, typer.Option(help="The run's.")] = None,
    label: Labels = None,
    last: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="Only the newest runs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a figure over the completed runs, oldest first, and mark where it changed."""
    from evalbus.commands.tables import show_history

    wanted: dict[str, Any] = {"task": task, "model": model, "name": name, "last": last}
    with server() as client:
        points = list(client.runs.history(figure, labels=labels_in(label), **wanted))
    return say_json(points) if as_json else show_history(points)


@app.command()
def cancel(run: RunId, as_json: Json = False) -> None:
    """Stop a run. It can be resumed."""
    _act(lambda client: client.runs.cancel(run), as_json)


@app.command()
def resume(
    run: RunId,
    calls: int | None = None,
    tokens: int | None = None,
    cost: float | None = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Go on with a paused or cancelled run. A cap that is not given stays as it was."""
    given = {"calls": calls, "tokens": tokens, "cost": cost}
    caps = {name: cap for name, cap in given.items() if cap is not None}

    def resume_with_caps(client: "Client") -> "Run":
        budget = client.runs.get(run).budget
        return client.runs.resume(run, budget=(budget.model_dump() if budget else {}) | caps)

    _act(resume_with_caps, as_json, wait)


@app.command()
def retry(run: RunId, wait: Wait = False, as_json: Json = False) -> None:
    """Ask again for a run's failed samples."""
    _act(lambda client: client.runs.retry(run), as_json, wait)


@app.command()
def rescore(
    run: RunId,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="`tasks` with new metrics or judges.")
    ] = None,
    wait: Wait = False,
    as_json: Json = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count its calls.")] = False,
) -> None:
    """Score a run's answers again. Only judges that are new or changed are called."""
    from evalbus.commands.entries import read_rescoring
    from evalbus.commands.tables import show_rescore_estimate

    spec = read_rescoring(file) if file else None
    if dry_run or not as_json:
        with server() as client:
            estimate = client.runs.estimate_rescore(run, spec)
        show = say_json if as_json else show_rescore_estimate
        show(estimate)
    if not dry_run:
        _act(lambda client: client.runs.rescore(run, spec), as_json, wait)


@app.command()
def accept(
    run: RunId,
    off: Annotated[bool, typer.Option("--off", help="Take the acceptance back.")] = False,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Make a run whose gates failed the new level: labels then find it as a baseline."""
    from evalbus.connecting import connect

    with connect(data) as client:
        marked = client.runs.accept(run, not off)
    if as_json:
        return say_json(marked)
    return say(
        f"Run {run} is {'accepted' if marked.accepted_by else 'not accepted'} as a baseline."
    )


@app.command()
def keep(
    run: RunId,
    off: Annotated[bool, typer.Option("--off", help="Take the mark off.")] = False,
    as_json: Json = False,
) -> None:
    """Mark a run so that it never expires."""
    with server() as client:
        marked = client.runs.keep(run, not off)
    if as_json:
        return say_json(marked)
    return say(f"Run {run} is {'marked' if marked.keep else 'not marked'} to keep.")


@app.command()
def delete(run: RunId, as_json: Json = False) -> None:
    """Delete a run with its results."""
    with server() as client:
        client.runs.delete(run)
    show_deleted(run, as_json)


def events(
    after: Annotated[
        str | None, typer.Option(metavar="ID", help="Start after this event; 0 replays them all.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's.")] = None,
    as_json: Json = False,
) -> None:
    """Print result events as they happen, one a line."""
    with server() as client:
        for event in client.events(after=after, run=run):
            if as_json:
                say_json(event, indent=None)
            else:
                say(f"{event.time:%Y-%m-%dT%H:%M:%SZ}  {event.type}  {event.subject}")


def _act(
    action: Callable[["Client"], "Run"], as_json: bool, wait: bool = False, out: Path | None = None
) -> None:
    from evalbus.commands.following import conclude, make_folder, wait_in_view

    make_folder(out)
    with server() as client:
        run = action(client)
        for note in run.notes if run.status.is_active else []:
            warn(note)
        if wait:
            raise typer.Exit(conclude(client, wait_in_view(client, run), as_json, out))
    return say_json(run) if as_json else say(f"Run {run.id} is {run.status}.")
