"""New secrets for the models, judges, users and tool servers that were written inline in a run."""

from collections.abc import Iterator, Mapping

from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.catalogue.secrets import with_new_keys
from evalbus_registry.planning.parts import PartResolver
from evalbus_shared.contracts.plan import Credential, Endpoint, Plan, PlannedTask
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.specs.base import suggest
from evalbus_shared.specs.evals import RunKeys
from evalbus_shared.specs.models import ModelKeys


async def new_credentials(parts: PartResolver, plan: Plan, keys: RunKeys) -> dict[str, Credential]:
    """By reference. Nothing is stored."""
    models = {model.written_name: model.endpoint for model in plan.models if model.endpoint}
    judges = dict(each for task in plan.tasks for each in _judges_of(task))
    users = {task.name: task.user.endpoint for task in plan.tasks if task.user}
    environments = {task.name: task.environment for task in plan.tasks}
    servers = {name: each.server for name, each in environments.items() if each and each.server}
    scope = scope_of(plan.workspace, "run", plan.run)
    return {
        **await _for_each(parts, scope, models, keys.models, "credentials.models"),
        **await _for_each(parts, scope, judges, keys.judges, "credentials.judges"),
        **await _for_each(parts, scope, users, keys.users, "credentials.users"),
        **await _for_each(parts, scope, servers, keys.environments, "credentials.environments"),
    }


def _judges_of(task: PlannedTask) -> Iterator[tuple[str, Endpoint]]:
    """Each under every name that it goes by."""
    if task.judge:
        yield task.name, task.judge.endpoint
    for label, panel in task.panels().items():
        if len(panel) == 1:
            yield f"{task.name}/{label}", panel[0].endpoint
        yield from ((f"{task.name}/{label}/{judge.name}", judge.endpoint) for judge in panel)


async def _for_each(
    parts: PartResolver,
    scope: str,
    endpoints: Mapping[str, Endpoint],
    keys: Mapping[str, ModelKeys],
    section: str,
) -> dict[str, Credential]:
    credentials = {}
    for name, given in keys.items():
        place = f"{section}.{name}"
        if name not in endpoints:
            raise InvalidInputError(say("run.calls_no_such", hint=suggest(name, endpoints)), place)
        endpoint = endpoints[name]
        if not endpoint.credential.startswith(scope):
            raise InvalidInputError(say("run.key_is_registered"), place)
        if given.url is not None:
            await parts.check_url(given.url, f"{place}.url")
        stored = await parts.catalogue.credentials.behind(endpoint)
        credentials[endpoint.credential] = with_new_keys(endpoint, stored, given, f"{place}.")
    return credentials
