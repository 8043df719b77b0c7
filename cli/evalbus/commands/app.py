"""The commands that need no server, and the groups of those that do."""

import os
from pathlib import Path
from typing import Annotated

import typer

from evalbus.commands import access, catalogue, functions, quotas, runs
from evalbus.commands.common import Commands, Data, Json, Labels, Out, SpecFile, labels_in
from evalbus.commands.terminal import echo, echo_json, echo_table, warn
from evalbus.tuning import load_without_extras, tune_for_serving
from evalbus_shared.domain.lazy import lazy_imports

with lazy_imports():
    from importlib.metadata import version

    from evalbus import launcher
    from evalbus.commands.evaluating import preview_file, run_file
    from evalbus.commands.example import write_example
    from evalbus.configuration import read_settings
    from evalbus.evalfile.loading import load_eval_file
    from evalbus.evalfile.overrides import Overrides
    from evalbus.evalfile.schema import eval_file_schema
    from evalbus_scorer.metrics.registry import list_metrics
    from evalbus_shared.presets import describe

app = Commands(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        echo(f"evalbus {version('evalbus')}")
        raise typer.Exit


@app.callback()
def evalbus(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tells which model is better, and how sure you can be.

    Start with `evalbus init demo` and `evalbus run demo/eval.yaml`. The commands from `events` on
    work on the server at EVALBUS_URL, with EVALBUS_TOKEN and EVALBUS_WORKSPACE.
    """


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    template: Annotated[
        str, typer.Option(help="quickstart, rag, or release: a child against its parent.")
    ] = "quickstart",
) -> None:
    """Write an eval file to start from. Those of quickstart and rag run as they are."""
    write_example(folder, template)


@app.command()
def run(
    file: SpecFile,
    as_json: Json = False,
    out: Out = None,
    data: Data = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the unfinished run of this file.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the first requests and the cost; call no model.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as models.qwen.params.seed=1."),
    ] = None,
    label: Labels = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Rows of each task.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one; it can be repeated.")
    ] = None,
    worker: functions.Workers = None,
) -> None:
    """Run an eval file, here or on the server at EVALBUS_URL.

    Exit status: 0 completed, 1 a gate did not pass, 2 bad input (no model was called),
    3 failed, paused, cancelled or awaiting review.
    """
    load_without_extras()
    if dry_run and (resume or out):
        raise typer.BadParameter("--dry-run makes no run, so it takes no --resume or --out")
    if data and os.environ.get("EVALBUS_URL"):
        warn("EVALBUS_URL is set, so this runs on that server and --data is not used.")
    overrides = Overrides(settings or [], labels_in(label), limit, model or [])
    own = functions.functions_of(worker)
    with functions.loading_users_code(own):
        loaded = load_eval_file(file, overrides, own)
    is_named_elsewhere = loaded.spec.benchmark or any(
        isinstance(m, str) for m in loaded.spec.models
    )
    if worker and not (
        is_named_elsewhere or {e.key for e in own.offered} & {e.key for e in own.served}
    ):
        raise typer.BadParameter("the eval file names none of its functions", param_hint="--worker")
    for note in overrides.notes:
        warn(note)
    if dry_run:
        preview_file(loaded, data, as_json)
    else:
        raise typer.Exit(run_file(loaded, data, as_json, out, resume))


@app.command()
def serve(
    services: Annotated[
        list[str] | None, typer.Argument(metavar="[SERVICE]...", help="By default, all of them.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="H", help="By default 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="P", min=0, max=65535, help="By default 8400.")
    ] = None,
    data: Data = None,
) -> None:
    """Run the services, with the HTTP API and the web console.

    They are gateway, registry, runner, scorer, judge, review and reporter. `serve sandbox`
    runs models' code for scorers that cannot, such as those in containers.
    """
    tune_for_serving()
    launcher.serve(read_settings(host=host, port=port, data=data), services or launcher.ALL)


@app.command()
def metrics(as_json: Json = False) -> None:
    """List the rule metrics that are installed here."""
    found = list_metrics()
    if as_json:
        return echo_json(found)
    rows = ([m.name, [f.name for f in m.figures], list(m.options), m.summary] for m in found)
    return echo_table(["Metric", "Figures", "Options", "Rule"], rows)


@app.command()
def presets(as_json: Json = False) -> None:
    """List the public benchmarks that a task can name as its preset."""
    found = describe()
    if as_json:
        return echo_json(found)
    rows = ([each.name, each.licence, each.metrics, each.description] for each in found)
    return echo_table(["Preset", "Licence", "Metrics", "Description"], rows)


@app.command()
def schema() -> None:
    """Print the eval file's JSON Schema, for an editor to check and complete it."""
    echo_json(eval_file_schema())


app.command()(runs.events)
app.command()(functions.worker)
_GROUPS = {
    "runs": runs.app,
    "functions": functions.app,
    **catalogue.GROUPS,
    **quotas.GROUPS,
    **access.GROUPS,
}
for name, commands in _GROUPS.items():
    app.add_typer(commands, name=name)
