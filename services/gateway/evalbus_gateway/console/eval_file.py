"""A run's form as the eval file that gives the same run. It holds no secret."""

import re
from dataclasses import dataclass, field

from evalbus_shared.domain.specs.auth import AUTH_SECRETS
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.tasks import inline_models, metric_urls
from evalbus_shared.platform.security.masking import (
    MASK,
    Secret,
    mask_url,
    replace_in_setting,
    replace_secrets,
)
from evalbus_shared.views.yaml_text import as_yaml


@dataclass(frozen=True)
class EvalFile:
    """`variables` are those of the environment that it reads its secrets from."""

    text: str
    variables: list[str]

    @classmethod
    def of(cls, spec: EvalSpec) -> "EvalFile":
        spec, places = spec.model_copy(deep=True), _FilledPlaces()
        places.rewrite(spec)
        keys = spec.model_dump(mode="json", exclude_defaults=True)
        return cls(as_yaml(keys), places.variables)


@dataclass
class _FilledPlaces:
    """Where the command fills in `${NAME}`: a secret becomes one, and other text is escaped."""

    variables: list[str] = field(default_factory=list)

    def rewrite(self, spec: EvalSpec) -> None:
        spec.labels = {key: _escaped(value) for key, value in spec.labels.items()}
        for model in [*spec.models, *inline_models(spec.tasks)]:
            if isinstance(model, ModelSpec):
                self._rewrite_model(model)
        for task in spec.tasks:
            task.params = replace_secrets(task.params, self._secret)
            for metric in metric_urls(task.metrics):
                metric.url = self._url(f"{metric.label} url", metric.url)
                metric.headers = self._headers(metric.headers)
            if environment := task.environment:
                environment.mcp = self._url("mcp url", environment.mcp)
                environment.headers = self._headers(environment.headers)

    def _rewrite_model(self, model: ModelSpec) -> None:
        model.url = self._url(f"{model.name} url", model.url)
        model.proxy = self._url(f"{model.name} proxy", model.proxy)
        model.model = model.model and _escaped(model.model)
        model.api_key = model.api_key and self._secret(f"{model.name} key", model.api_key)
        for key, text in model.auth or ():
            if text:
                written = self._secret(key, text) if key in AUTH_SECRETS else self._url(key, text)
                setattr(model.auth, key, written)
        model.headers = self._headers(model.headers)
        model.params = replace_secrets(model.params, self._secret)
        model.body = replace_secrets({"body": model.body}, self._secret)["body"]
        for key, values in model.vary.items():
            values[:] = [replace_in_setting(key, each, self._secret) for each in values]
            if key == "model":
                values[:] = [_escaped(each) if isinstance(each, str) else each for each in values]

    def _headers(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: self._secret(name, value) for name, value in headers.items()}

    def _url(self, about: str, url: str | None) -> str | None:
        if url is None:
            return None
        return _escaped(url) if mask_url(url) == url else self._secret(about, url)

    def _secret(self, about: str, secret: Secret) -> str:
        """A mask stays, since `keys_from` stands behind it."""
        if MASK in str(secret):
            return _escaped(str(secret))
        stem = "_".join(["EVAL", *re.findall("[A-Z0-9]+", about.upper())])
        name, number = stem, 1
        while name in self.variables:
            number += 1
            name = f"{stem}_{number}"
        self.variables.append(name)
        return f"${{{name}}}"


def _escaped(text: str) -> str:
    return text.replace("${", "$${")
