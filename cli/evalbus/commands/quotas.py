"""`evalbus spending` and `evalbus retention`."""

from typing import TYPE_CHECKING, Annotated

import typer

from evalbus.commands.common import Json, group, server, show_one
from evalbus.commands.terminal import echo, echo_json, echo_table
from evalbus_shared.domain.lazy import lazy_imports

with lazy_imports():
    from evalbus_shared.views import numbers

if TYPE_CHECKING:
    from evalbus_shared.domain.quotas import Amounts
    from evalbus_shared.domain.specs.quotas import MonthlyCap, RetentionSpec

spending = group("See and cap what the workspace spends in a month.")
retention = group("Let the workspace's runs expire by age.")

GROUPS = {"spending": spending, "retention": retention}

_AMOUNTS = ["Calls", "Tokens", "Cost", "Calls without a price", "Calls at a price of 0"]


@spending.command("get")
def get_spending(
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM")] = None, as_json: Json = False
) -> None:
    """Show a month's calls, tokens and cost, by model and by member."""
    with server() as client:
        spent = client.spending.get(month)
    if as_json:
        return echo_json(spent)
    echo_table(["Month", *_AMOUNTS], [[spent.month, *_cells(spent.total)]])
    for heading, lines in (("Model", spent.by_model), ("Member", spent.by_member)):
        if lines:
            echo_table([heading, *_AMOUNTS], ([each.name, *_cells(each)] for each in lines))
    return echo(f"Allowed in a month: {_in_words(spent.allowed)}.")


@spending.command()
def cap(
    calls: int | None = None,
    tokens: int | None = None,
    cost: float | None = None,
    lift: Annotated[bool, typer.Option("--lift", help="Drop the caps that are not given.")] = False,
    ceiling: Annotated[
        bool, typer.Option("--ceiling", help="The cap that only an administrator can change.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show or change the monthly cap. What is not given stays as it was."""
    options = {"calls": calls, "tokens": tokens, "cost": cost}
    given = {name: value for name, value in options.items() if value is not None}
    with server() as client:
        own = client.spending
        read, write = (own.ceiling, own.set_ceiling) if ceiling else (own.cap, own.set_cap)
        caps = read()
        if given or lift:
            caps = write(given if lift else caps.model_dump() | given)
        if as_json:
            return echo_json(caps)
        echo(f"{'Ceiling' if ceiling else 'Cap'}: {_in_words(caps)}.")
        return echo(f"Allowed in a month: {_in_words(own.get().allowed)}.")


@retention.command("get")
def get_retention(as_json: Json = False) -> None:
    """Show for how long a run is kept."""
    with server() as client:
        _show_retention(client.retention.get(), as_json)


@retention.command("set")
def set_retention(
    days: int,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the runs that would expire at once.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete each run that many days after its end. Those that are older already go at once."""
    with server() as client:
        if dry_run:
            show_one(client.retention.dry_run(days), as_json)
        else:
            _show_retention(client.retention.set(days), as_json)


@retention.command()
def off(as_json: Json = False) -> None:
    """Let no run expire."""
    with server() as client:
        _show_retention(client.retention.set(None), as_json)


def _show_retention(spec: "RetentionSpec", as_json: bool) -> None:
    if as_json:
        return echo_json(spec)
    if spec.days is None:
        return echo("No run expires.")
    return echo(f"A run expires {spec.days:,} {'day' if spec.days == 1 else 'days'} after its end.")


def _cells(amounts: "Amounts") -> list[str]:
    cost = "-" if amounts.cost is None else numbers.amount(amounts.cost)
    if bounds := amounts.cost_bounds:
        cost = f"about {cost}" if bounds.at_most is None else f"at most {cost}"
    uncounted = [f"{amounts.unpriced_calls:,}", f"{amounts.free_calls:,}"]
    return [f"{amounts.calls:,}", f"{amounts.tokens:,}", cost, *uncounted]


def _in_words(caps: "MonthlyCap") -> str:
    return ", ".join(f"{name} {value:,}" for name, value in caps if value is not None) or "no limit"
