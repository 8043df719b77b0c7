"""Tells runs of the same eval file from others, so that one can be found again and resumed."""

from hashlib import sha256

from evalbus_shared.specs.evals import EvalSpec
from evalbus_shared.specs.models import ModelSpec


def inline_models(spec: EvalSpec) -> dict[str, ModelSpec]:
    """The models and judges that are written out rather than named, by their place in the file."""
    choices = {f"models[{number}]": model for number, model in enumerate(spec.models)}
    for number, task in enumerate(spec.tasks):
        if task.judge:
            choices[f"tasks[{number}].judge.model"] = task.judge.model
    return {place: model for place, model in choices.items() if isinstance(model, ModelSpec)}


def fingerprint(spec: EvalSpec) -> str:
    """A hash of all but the budget, which may be raised, and what may be secret."""
    public = spec.model_copy(update={"budget": None}, deep=True)
    for model in inline_models(public).values():
        model.api_key = None
        model.headers = {}
        model.url = model.url and model.url.partition("?")[0].rpartition("@")[2]
    return sha256(public.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:32]
