"""Commands that change a dataset's rows, and show what has changed."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evalbus.commands.common import Cause, Commands, Json, Only, OnlyFigure, Search, server
from evalbus.commands.terminal import echo, echo_json, echo_table, warn

if TYPE_CHECKING:
    from evalbus_shared.domain.changes import ChangedDataset, RowChange

app = Commands()


@app.command()
def add(
    name: str,
    from_run: Annotated[str, typer.Option(metavar="ID", help="The run whose samples to add.")],
    only: Only = None,
    model: str | None = None,
    task: str | None = None,
    figure: OnlyFigure = None,
    category: str | None = None,
    cause: Cause = None,
    search: Search = None,
    as_json: Json = False,
) -> None:
    """Add the source rows of a run's samples, with no repeats. The dataset may be new."""
    wanted: dict[str, Any] = {"only": only, "model": model, "task": task, "figure": figure}
    wanted |= {"category": category, "cause": cause, "search": search}
    with server() as client:
        _show(client.datasets.add_from_run(name, from_run, **wanted), as_json)


@app.command()
def edit(
    name: str,
    ids: Annotated[
        list[str],
        typer.Option("--id", metavar="ID", help="As `rows` shows it. It can be repeated."),
    ],
    texts: Annotated[
        list[str] | None, typer.Option("--set", metavar="COLUMN=TEXT", help="It stays text.")
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option("--set-json", metavar="COLUMN=JSON", help="A number, a list or the like."),
    ] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Drop the rows.")] = False,
    file: Annotated[str | None, typer.Option(help="If several files have the id.")] = None,
    as_json: Json = False,
) -> None:
    """Set cells of rows, or drop the rows. It makes one version."""
    cells = _cells(texts or [], values or [])
    if drop == bool(cells):
        raise typer.BadParameter("give either --set or --drop")
    with server() as client:
        if drop:
            changed = client.datasets.change(name, drop=ids, file=file)
        else:
            changed = client.datasets.change(name, set=dict.fromkeys(ids, cells), file=file)
    _show(changed, as_json)


@app.command()
def diff(
    name: str,
    before: Annotated[int, typer.Argument(metavar="VERSION")],
    after: Annotated[int | None, typer.Argument(metavar="[VERSION]", help="Or the latest.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many rows to show.")] = 100,
    as_json: Json = False,
) -> None:
    """Show the rows that were added, changed and dropped between two versions."""
    with server() as client:
        found = client.datasets.diff(name, before, after, limit=limit)
    if as_json:
        return echo_json(found)
    if found.items:
        lines = (line for change in found.items for line in _lines_of(change))
        echo_table(["Id", "Change", "Column", "Before", "After"], lines)
    more = f" The first {len(found.items):,} are shown." if found.next else ""
    return echo(
        f"{found.added:,} added, {found.changed:,} changed, {found.dropped:,} dropped.{more}"
    )


def _cells(texts: list[str], values: list[str]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for flag, pairs in (("--set", texts), ("--set-json", values)):
        for pair in pairs:
            column, equals, value = pair.partition("=")
            if not (column and equals):
                raise typer.BadParameter("write COLUMN=VALUE", param_hint=flag)
            if column in cells:
                raise typer.BadParameter(f"give {column} only one value", param_hint=flag)
            try:
                cells[column] = value if flag == "--set" else json.loads(value)
            except ValueError as error:
                raise typer.BadParameter(f"{column}: {error}", param_hint=flag) from None
    return cells


def _lines_of(change: "RowChange") -> Iterator[list[Any]]:
    before, after = change.before or {}, change.after or {}
    for number, column in enumerate(change.columns):
        row = ["", ""] if number else [change.id, change.change]
        yield [*row, column, before.get(column, ""), after.get(column, "")]


def _show(dataset: "ChangedDataset", as_json: bool) -> None:
    if as_json:
        return echo_json(dataset)
    counts = {"added": dataset.added, "changed": dataset.changed, "dropped": dataset.dropped}
    done = [f"{count:,} {what}" for what, count in counts.items() if count] or ["No row changed"]
    if dataset.repeats:
        done.append(f"{dataset.repeats:,} there already")
    if dataset.erased:
        traces = "trace" if dataset.erased == 1 else "traces"
        done.append(f"{dataset.erased:,} erased {traces} left out")
    rows = f"{dataset.rows:,} {'row' if dataset.rows == 1 else 'rows'}"
    echo(f"{', '.join(done)}. {dataset.name}@{dataset.version} has {rows}.")
    for warning in dataset.warnings:
        warn(warning)
    return None
