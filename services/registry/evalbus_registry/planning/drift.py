"""How registered models have changed since a run froze them."""

from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_shared.contracts.endpoints import Endpoint
from evalbus_shared.contracts.plan import Plan
from evalbus_shared.messages import say

# These follow from the others, or from a key or a header, which a run does take up.
_DERIVED = ("credential", "pool", "routing")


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
