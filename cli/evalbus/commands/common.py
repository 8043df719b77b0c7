"""What the commands share: options, exit statuses, and how they reach a server and show replies."""

from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperOption
from typer.models import CommandFunctionType

from evalbus.commands.terminal import echo, echo_json, echo_table, echo_yaml
from evalbus_shared.domain.errors import EvalbusError, TooManyError
from evalbus_shared.domain.lazy import lazy_imports

with lazy_imports():
    from evalbus.sdk.client import Client

if TYPE_CHECKING:
    from pydantic import BaseModel


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Only = Literal["wrong", "failed", "disagreeing", "mislabelled", "split"] | None
OnlyFigure = Annotated[
    str | None, typer.Option(metavar="METRIC.FIGURE", help="What --only goes by.")
]
Cause = Annotated[str | None, typer.Option(help="Such as 'syntax error'.")]
Search = Annotated[str | None, typer.Option(metavar="TEXT", help="In the input or the answer.")]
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


class _StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if not isinstance(option, TyperOption) or option.multiple or option.is_flag:
                continue
            if times > 1:
                raise typer.BadParameter("give it only once", ctx=ctx, param=option)
        return super().parse_args(ctx, args)


class Commands(typer.Typer):
    """A set of commands, none of which ignores an option that it was given."""

    def command(
        self, name: str | None = None, **settings: Any
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=_StrictCommand, **settings)


def group(summary: str) -> typer.Typer:
    return Commands(help=summary, no_args_is_help=True, rich_markup_mode=None)


def labels_in(pairs: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter("write KEY=VALUE", param_hint="--label")
        if labels.setdefault(key, value) != value:
            raise typer.BadParameter(f"give {key} only one value", param_hint="--label")
    return labels


class Exit(IntEnum):
    COMPLETED = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    UNFINISHED = 3


def exit_for(error: EvalbusError) -> Exit:
    may_work_later = error.status >= 500 or isinstance(error, TooManyError)
    return Exit.UNFINISHED if may_work_later else Exit.BAD_INPUT


def server() -> "Client":
    return Client()


def show_one(item: "BaseModel", as_json: bool) -> None:
    if as_json:
        return echo_json(item)
    content = item.model_dump(mode="json", exclude_none=True)
    filled = {key: value for key, value in content.items() if value not in ("", [], {})}
    return echo_yaml(filled)


def show_many(items: Iterable["BaseModel"], as_json: bool, *fields: str) -> None:
    if as_json:
        return echo_json(list(items))
    dumps = (item.model_dump(mode="json", include=set(fields)) for item in items)
    headers = [field.replace("_", " ").capitalize() for field in fields]
    return echo_table(headers, ([dump.get(field) for field in fields] for dump in dumps))


def show_deleted(name: str, as_json: bool) -> None:
    if as_json:
        return echo_json({"deleted": name})
    return echo(f"Deleted {name}.")
