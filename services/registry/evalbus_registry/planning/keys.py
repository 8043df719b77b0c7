"""What a restart takes up, which is new secrets, and what it does not: a changed model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from evalbus_registry.catalogue.auth import check_auth
from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.secrets import unmasked_secrets, with_new_keys
from evalbus_registry.planning.parts import PartResolver
from evalbus_shared.domain.endpoints import Credential, Endpoint, sent_in_body
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import JUDGE, Plan, PlannedTask
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.evals import RunKeys
from evalbus_shared.domain.specs.models import ModelKeys
from evalbus_shared.platform.security.masking import Secrets, secrets_in

NamedT = TypeVar("NamedT")
# These follow from the others, or from a key or a header, which a run does take up.
_DERIVED = ("credential", "pool", "routing", "shown_url", "function")


async def new_credentials(parts: PartResolver, plan: Plan, keys: RunKeys) -> dict[str, Credential]:
    """By reference. Nothing is stored."""
    environments = {task.name: task.environment for task in plan.tasks}
    sections: dict[str, Sequence[tuple[str, Endpoint | None]]] = {
        "models": [(model.written_name, model.endpoint) for model in plan.models],
        "judges": [each for task in plan.tasks for each in _judges_of(task)],
        "users": [(task.name, task.user.endpoint) for task in plan.tasks if task.user],
        "environments": [(name, each.server) for name, each in environments.items() if each],
    }
    renewal = _Renewal(parts, scope_of(plan.workspace, "run", plan.run))
    for section, called in sections.items():
        endpoints = defaultdict(list)  # A model with `vary` has several.
        for name, endpoint in called:
            if endpoint and not endpoint.function:
                endpoints[name].append(endpoint)
        for name, given in getattr(keys, section).items():
            place = f"credentials.{section}.{name}"
            await renewal.of_model(_named(endpoints, name, place), given, place)
    tasks = {task.name: task for task in plan.tasks}
    for name, secrets in keys.tasks.items():
        place = f"credentials.tasks.{name}"
        await renewal.of_task(_named(tasks, name, place), secrets, place)
    return renewal.credentials


def _judges_of(task: PlannedTask) -> Iterator[tuple[str, Endpoint]]:
    """Each under every name that it goes by."""
    for label, panel in task.panels().items():
        if label == JUDGE:
            yield task.name, panel[0].endpoint
        if len(panel) == 1:
            yield f"{task.name}/{label}", panel[0].endpoint
        yield from ((f"{task.name}/{label}/{judge.name}", judge.endpoint) for judge in panel)
    yield from ((f"{task.name}/{each.label}", each.endpoint) for each in task.called_metrics)


def _named(choices: Mapping[str, NamedT], name: str, place: str) -> NamedT:
    if name not in choices:
        raise InvalidInputError(say("run.calls_no_such", hint=suggest(name, choices)), place)
    return choices[name]


def _check_places(given: Secrets, known: Secrets, prefix: str) -> None:
    for place in given.keys() - known.keys():
        problem = say("run.no_secret_there", hint=suggest(place, known))
        raise InvalidInputError(problem, prefix + place)


class _Renewal:
    """Gathers the new `credentials`. Only those in the run's own `scope` may change."""

    def __init__(self, parts: PartResolver, scope: str) -> None:
        self.credentials: dict[str, Credential] = {}
        self._parts = parts
        self._stored = parts.catalogue.credentials
        self._scope = scope

    async def of_model(self, variants: Sequence[Endpoint], given: ModelKeys, place: str) -> None:
        endpoint, prefix = variants[0], f"{place}.secrets."
        varied = await self._stored.secrets_of(*endpoint.more_credentials)
        own = {name: secret for name, secret in given.secrets.items() if name in varied}
        for reference in (each for variant in variants for each in variant.more_credentials):
            await self._renew(reference, own, prefix)
        if own and given == ModelKeys(secrets=own):
            return
        self._check_is_own(endpoint.credential, place)
        if given.url is not None:
            await self._parts.check_url(given.url, f"{place}.url")
        await check_auth(given.auth, self._parts.backends.settings, f"{place}.")
        stored = await self._stored.behind(endpoint)
        credential = with_new_keys(endpoint, stored, given, f"{place}.")
        shared = {name: secret for name, secret in given.secrets.items() if name not in own}
        _check_places(shared, credential.secrets | secrets_in(sent_in_body(endpoint)), prefix)
        credential.secrets |= unmasked_secrets(shared, credential.secrets, prefix)
        self.credentials[endpoint.credential] = credential

    async def of_task(self, task: PlannedTask, given: Secrets, place: str) -> None:
        _check_places(given, secrets_in({"params": task.params}), f"{place}.")
        if task.credential:
            self._check_is_own(task.credential, place)
            await self._renew(task.credential, given, f"{place}.")

    async def _renew(self, reference: str, given: Secrets, prefix: str) -> None:
        secrets = await self._stored.secrets_of(reference)
        secrets |= unmasked_secrets(given, secrets, prefix)
        self.credentials[reference] = Credential(url="", secrets=secrets)

    def _check_is_own(self, reference: str, place: str) -> None:
        if not reference.startswith(self._scope):
            raise InvalidInputError(say("run.key_is_registered"), place)


async def notes_on_changed_models(catalogue: Catalogue, plan: Plan) -> list[str]:
    """For a retry or a resume, whose user may expect a correction to apply."""
    notes = []
    variants = {model.name for model in plan.models if model.variant}
    for name, frozen in (each for each in plan.called() if each[0] not in variants):
        if frozen.credential.startswith(scope_of(plan.workspace, "model", name)):
            entry = await catalogue.models.find(plan.workspace, name)
            if entry and (changed := _changed_keys(frozen, entry.model.endpoint)):
                notes.append(say("log.model_changed", model=name, keys=changed))
    return list(dict.fromkeys(notes))


def _changed_keys(frozen: Endpoint, present: Endpoint | None) -> list[str]:
    if present is None:
        return ["protocol"]
    keys = (key for key in Endpoint.model_fields if key not in _DERIVED)
    return [key for key in keys if getattr(frozen, key) != getattr(present, key)]
