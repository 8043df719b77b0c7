"""Arguments and options that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The embedded store's folder; by default .evalbus."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write the report, its summaries and the samples there."),
]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="KEY=VALUE")]
SpecFile = Annotated[Path, typer.Argument(metavar="FILE", help="YAML or JSON.")]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def labels_in(pairs: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter("write KEY=VALUE", param_hint="--label")
        if labels.setdefault(key, value) != value:
            raise typer.BadParameter(f"give {key} only one value", param_hint="--label")
    return labels
