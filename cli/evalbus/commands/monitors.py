"""What monitors have besides the commands of every registered thing."""

from itertools import islice
from typing import Annotated

import typer

from evalbus.commands.common import Commands, Json, server, show_one
from evalbus.commands.terminal import echo, echo_json
from evalbus_shared.domain.lazy import lazy_imports

with lazy_imports():
    from evalbus.commands.tables import show
    from evalbus_shared.views.monitors import windows_in_a_terminal

app = Commands()


@app.command()
def windows(
    name: str, limit: Annotated[int, typer.Option(min=1, max=10**9)] = 20, as_json: Json = False
) -> None:
    """List the latest windows, with their figures and alerts."""
    with server() as client:
        latest = list(islice(client.monitors.windows(name), limit))
    if as_json:
        return echo_json(latest)
    return show(windows_in_a_terminal(latest)) if latest else echo("No window has ended yet.")


@app.command()
def accept(name: str, as_json: Json = False) -> None:
    """Learn the usual levels anew, after a change that is there to stay."""
    with server() as client:
        show_one(client.monitors.accept(name), as_json)
