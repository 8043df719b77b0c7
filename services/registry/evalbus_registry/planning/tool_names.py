"""Holds the tools that an environment names against those that its MCP server lists."""

import asyncio

from evalbus_registry.planning.parts import PartResolver
from evalbus_shared.domain.calling import ListTools, ToolListing
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.errors import InvalidInputError, UnavailableError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Plan, PlannedEnvironment
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.platform.runtime.rpc import ask
from evalbus_shared.platform.security.crypto import seal


async def check_tool_names(parts: PartResolver, plan: Plan) -> None:
    """A server that cannot be asked gets a note, since it may be there once the run starts."""
    served = [
        (number, task.environment, task.environment.server)
        for number, task in enumerate(plan.tasks)
        if task.environment and task.environment.server
    ]
    listings = await asyncio.gather(*(_listing(parts, server) for _, _, server in served))
    for (number, environment, _), listing in zip(served, listings, strict=True):
        if listing.error:
            task = plan.tasks[number].name
            plan.notes.append(say("estimate.tools_unchecked", task=task, cause=listing.error))
            continue
        for key, name in _named_in(environment):
            if name not in listing.names:
                problem = say("plan.no_tool", name=name, hint=suggest(name, listing.names))
                place = "benchmark" if plan.benchmark else f"tasks[{number}].environment.{key}"
                raise InvalidInputError(problem, place)


def _named_in(environment: PlannedEnvironment) -> list[tuple[str, str]]:
    """Each tool, after the key that names it."""
    own = environment.model_dump(include={"setup", "verify", "teardown"}, exclude_none=True)
    return [*own.items(), *(("ends", name) for name in environment.ends)]


async def _listing(parts: PartResolver, server: Endpoint) -> ToolListing:
    new = (each.credential for each in parts.credentials if each.reference == server.credential)
    credential = next(new, None) or await parts.catalogue.credentials.behind(server)
    if credential is None:
        return ToolListing(error=say("catalogue.key_deleted"))
    sealed = seal(parts.backends.settings, credential.model_dump_json())
    try:
        return await ask(parts.backends.bus, ListTools(server=server, sealed_credential=sealed))
    except UnavailableError as error:
        return ToolListing(error=error.detail)
