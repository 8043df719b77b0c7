"""Lets the runs that a monthly cap or ceiling paused go on, once it allows."""

from contextlib import suppress

from evalbus_registry.runs.commands import RunCommands
from evalbus_registry.runs.state import AWAITS_CAP, RunContext, RunState
from evalbus_registry.runs.store import RunStore
from evalbus_registry.spending import Spending
from evalbus_shared.domain.errors import ConflictError, NotFoundError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.quotas import SetMonthlyCap
from evalbus_shared.domain.specs.quotas import MonthlyCap
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.ports.documents import Selection


class CappedRuns:
    def __init__(self, backends: Backends, runs: RunStore, commands: RunCommands) -> None:
        self._backends = backends
        self._runs = runs
        self._commands = commands
        self._spending = Spending(backends.documents)

    async def set_cap(self, request: SetMonthlyCap) -> MonthlyCap:
        """The runs are under way by the time of the reply."""
        await self._spending.store_cap(request)
        with suppress(UnavailableError):  # The cap is stored, and the next round finds them.
            await self.resume_those_with_room(f"{request.workspace}/")
        return request.cap

    async def resume_those_with_room(self, prefix: str = "") -> None:
        """A single command would only cancel them as it ends, so it leaves them to a server."""
        if not self._backends.settings.adopt_runs:
            return
        async for state in self._runs.collection.scan(Selection(prefix, AWAITS_CAP)):
            with suppress(NotFoundError):
                await self._resume_if_it_has_room(state)

    async def _resume_if_it_has_room(self, state: RunState) -> None:
        run, plan = state.run, (await self._runs.context(state)).plan
        if not await self._spending.has_new_room(plan, since=state.restarted_at or run.created_at):
            return
        try:
            await self._commands.go_on_with_its_cap(run.workspace, run.id)
        except ConflictError as refusal:
            cause = refusal.detail

            def give_up(context: RunContext) -> None:
                latest = context.state
                if latest.generation == state.generation and latest.goes_on_with_its_cap:
                    latest.awaits_cap = False
                    latest.note(say("quota.cannot_go_on", cause=cause), "warning")

            await self._runs.change(run.workspace, run.id, give_up)
