"""Checks the parts that models and tasks are made of, and looks up those given by name."""

from dataclasses import dataclass
from functools import partial

from pydantic import JsonValue

from evalbus_registry.catalogue.auth import check_auth
from evalbus_registry.catalogue.credentials import params_reference, vary_reference
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.catalogue.named_collection import EntryT, NamedCollection, use_tag
from evalbus_registry.catalogue.secrets import (
    MaskedModel,
    NewCredential,
    split_model,
    unmasked_secrets,
)
from evalbus_registry.catalogue.versions import Version, version_number
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.domain.datasets import DatasetFile, is_image_archive
from evalbus_shared.domain.endpoints import Credential, Endpoint, sent_in_body
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import Adapter, Prompt
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.specs.datasets import FileSpec
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.prompts import AdapterSpec, PromptSpec
from evalbus_shared.domain.text import jsonpaths, prompting
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.process.cpu import compute
from evalbus_shared.platform.security import addresses, sandbox
from evalbus_shared.platform.security.masking import (
    MASK,
    Secrets,
    Values,
    is_masked,
    mask_secrets,
    mask_url,
    secrets_in,
)

_SECRET_KEYS = {"url", "api_key", "auth", "headers", "proxy"}


@dataclass(frozen=True)
class EarlierKeys:
    """What the run in `keys_from` called, by name, with its scope and that of the new run.

    `tasks` has the credential of each task's `params`, which went to the `tested` endpoints.
    """

    endpoints: list[tuple[str, Endpoint]]
    tested: list[Endpoint]
    tasks: dict[str, str | None]
    scope: str
    new_scope: str

    def of(self, spec: ModelSpec, scope: str) -> Endpoint | None:
        """Of namesakes at one URL, the one that had the same part in the run."""
        same_part = self.scope + scope.removeprefix(self.new_scope)
        url = mask_url(spec.url or "")
        fitting = [e for name, e in self.endpoints if (name, e.url) == (spec.name, url)]
        in_that_part = [e for e in fitting if f"{e.credential.rpartition('/')[0]}/" == same_part]
        if len({each.credential for each in in_that_part or fitting}) != 1:
            return None
        return (in_that_part or fitting)[0]


class PartResolver:
    """Stores nothing. It gathers what the caller will depend on, and the credentials to store."""

    is_for_a_run = True
    takes_traces_by_end = False

    def __init__(self, backends: Backends, catalogue: Catalogue, workspace: str) -> None:
        self.backends = backends
        self.catalogue = catalogue
        self.workspace = workspace
        self.uses: set[str] = set()
        self.credentials: list[NewCredential] = []
        self.earlier_keys: EarlierKeys | None = None

    async def registered(
        self, collection: NamedCollection[EntryT], name: str, place: str
    ) -> EntryT:
        self.uses.add(use_tag(collection.kind, name))
        return await collection.resolve(self.workspace, name, place)

    async def model(self, choice: str | ModelSpec, scope: str, place: str) -> MaskedModel:
        if isinstance(choice, str):
            return (await self.registered(self.catalogue.models, choice, place)).model
        return await self.inline_model(choice, scope, f"{place}.")

    async def inline_model(
        self, spec: ModelSpec, scope: str, prefix: str, previous: MaskedModel | None = None
    ) -> MaskedModel:
        """`prefix` goes before the name of a faulty key."""
        if spec.vary:
            raise InvalidInputError(say("experiment.vary_elsewhere"), f"{prefix}vary")
        if spec.url is not None:
            await self.check_url(spec.url, f"{prefix}url")
            if spec.proxy is not None:
                await self.check_url(spec.proxy, f"{prefix}proxy")
            await check_auth(spec.auth, self.backends.settings, prefix)
        before = previous.endpoint if previous else None
        if self.earlier_keys and _has_masks(spec):
            before = before or self.earlier_keys.of(spec, scope)
        stored = await self.catalogue.credentials.behind(before)
        if stored and before:
            stored.secrets |= await self.catalogue.credentials.secrets_of(*before.more_credentials)
        masked, credential = self._split(spec, scope, stored, prefix)
        function = masked.endpoint and masked.endpoint.function
        if function and function.for_run and not (self.is_for_a_run and function.version):
            raise InvalidInputError(say("function.only_for_a_run"), f"{prefix}function")
        if masked.endpoint and credential:
            self.credentials.append(NewCredential(masked.endpoint.credential, credential, stored))
        return masked

    async def variant(
        self, base: MaskedModel, spec: ModelSpec, scope: str, prefix: str
    ) -> MaskedModel:
        """It shares the credential of its base, and so follows a change of key."""
        assert base.endpoint, "an offline model has no variants"
        shared = await self._credential_of(base.endpoint)
        stored = shared and shared.model_copy(deep=True)
        lender = self.earlier_keys.of(base.spec, scope) if self.earlier_keys else None
        if stored and lender and lender.proxy == spec.proxy:
            stored.secrets |= await self.catalogue.credentials.secrets_of(*lender.more_credentials)
        masked, credential = self._split(spec, "", stored, prefix)
        assert masked.endpoint and credential
        masked.endpoint.credential = base.endpoint.credential
        of_base = shared.secrets.items() if shared else ()
        if own := dict(each for each in credential.secrets.items() if each not in of_base):
            reference = self._add_secrets(vary_reference(scope, spec.name), own)
            masked.endpoint.more_credentials = [reference]
        return masked

    async def task_params(
        self, params: Values, scope: str, place: str, earlier: str | None
    ) -> tuple[Values, str | None]:
        """Masked, and the reference of their secrets. A mask stands for the one in `earlier`."""
        refuse_templates_in(params, f"{place}.")
        if not (given := secrets_in({"params": params})):
            return params, None
        stored = await self.catalogue.credentials.secrets_of(earlier)
        secrets = unmasked_secrets(given, stored, f"{place}.")
        return mask_secrets(params), self._add_secrets(params_reference(scope), secrets)

    def _add_secrets(self, reference: str, secrets: Secrets) -> str:
        self.credentials.append(NewCredential(reference, Credential(url="", secrets=secrets)))
        return reference

    async def _credential_of(self, endpoint: Endpoint) -> Credential | None:
        """Also of an inline model, whose credential is not stored yet."""
        inline = (
            new.credential for new in self.credentials if new.reference == endpoint.credential
        )
        return next(inline, None) or await self.catalogue.credentials.behind(endpoint)

    def _split(
        self, spec: ModelSpec, scope: str, stored: Credential | None, prefix: str
    ) -> tuple[MaskedModel, Credential | None]:
        _check_paths(spec, prefix)
        refuse_templates_in(spec.params, prefix)
        prompting.check_body(spec.body, f"{prefix}body")
        masked, credential = split_model(spec, self.workspace, scope, stored, prefix)
        if spec.stream and masked.endpoint and not protocol_for(masked.endpoint).stream:
            problem = say("experiment.cannot_stream", protocol=spec.protocol)
            raise InvalidInputError(problem, f"{prefix}stream")
        return masked, credential

    async def check_url(self, url: str, place: str) -> None:
        await addresses.check_url(url.replace(MASK, "masked"), self.backends.settings, place)

    async def prompt(self, choice: str | PromptSpec | None, place: str) -> Prompt:
        if choice is None:
            return Prompt()
        if isinstance(choice, str):
            prompting.check_template(choice, place)
            return Prompt(user=choice)
        if choice.is_reference and choice.name:
            choice = (await self.registered(self.catalogue.prompts, choice.name, place)).spec
        prompt = Prompt(system=choice.system, user=choice.user)
        prompting.check_prompt(prompt, place)
        return prompt

    async def adapter(
        self, spec: AdapterSpec | None, function: str | None, place: str
    ) -> Adapter | None:
        if spec is None:
            return None
        source = spec.source
        if source is None and spec.file is None and spec.name:
            source = (await self.registered(self.catalogue.adapters, spec.name, place)).spec.source
        if source is None:
            raise InvalidInputError(say("plan.adapter_file"), place)
        await compute(partial(sandbox.check_source, source, function, place), heavy=False)
        return Adapter(name=spec.name or "adapter", source=source)

    async def dataset(self, reference: str, place: str) -> Version:
        name, at, text = reference.partition("@")
        await self.registered(self.catalogue.datasets, name, place)
        number = version_number(text, place) if at else None
        version = await self.catalogue.versions.get(self.workspace, name, number)
        if version is None and at:
            raise InvalidInputError(say("plan.no_version", dataset=name, version=number), place)
        if version is None or not version.files:
            raise InvalidInputError(say("plan.no_files", dataset=reference), place)
        return version

    async def files(
        self, dataset: str | None, choices: list[str | FileSpec], place: str
    ) -> tuple[Version, list[DatasetFile]]:
        """The dataset's version, and its files of rows: those that are chosen, or else all."""
        if dataset is None:
            raise InvalidInputError(
                say("plan.local_files"),
                f"{place}.dataset",
            )
        version = await self.dataset(dataset, f"{place}.dataset")
        return version, without_archives(_pick_files(version, choices, f"{place}.files"))


def _has_masks(spec: ModelSpec) -> bool:
    in_body = secrets_in(sent_in_body(spec)).values()
    return MASK in spec.model_dump_json(include=_SECRET_KEYS) or any(map(is_masked, in_body))


def without_archives(files: list[DatasetFile]) -> list[DatasetFile]:
    return [file for file in files if not is_image_archive(file.name)]


def _pick_files(version: Version, choices: list[str | FileSpec], place: str) -> list[DatasetFile]:
    files = {file.name: file for file in version.files}
    names: list[str] = []
    for number, name in enumerate(choices):
        if isinstance(name, FileSpec):
            problem = say("plan.file_is_read_once")
            raise InvalidInputError(problem, f"{place}[{number}]")
        if name not in files:
            problem = say(
                "plan.no_file", dataset=version.dataset, name=name, hint=suggest(name, files)
            )
            raise InvalidInputError(problem, f"{place}[{number}]")
        if name in names:
            raise InvalidInputError(say("plan.listed_twice", name=name), f"{place}[{number}]")
        names.append(name)
    return [files[name] for name in names or files]


def _check_paths(spec: ModelSpec, prefix: str) -> None:
    """A reply is reached by JSONPaths. The row of an offline answer also has columns."""
    if spec.protocol == "custom" and spec.transcript is not None:
        jsonpaths.compile_path(spec.transcript, f"{prefix}transcript")
    if spec.answer_path is not None:
        jsonpaths.compile_path(spec.answer_path, f"{prefix}answer_path")
    check_column(spec.field, f"{prefix}field")
    check_column(spec.transcript, f"{prefix}transcript")
    paths = {f"capture.{name}": path for name, path in spec.capture.items()}
    paths |= {f"usage_paths.{name}": path for name, path in spec.usage_paths or () if path}
    for key, path in paths.items():
        if spec.protocol not in ("offline", "function") and not jsonpaths.is_path(path):
            raise InvalidInputError(say("plan.needs_jsonpath", path=path[:100]), prefix + key)
        check_column(path, prefix + key)


def refuse_traces(choice: str | ModelSpec, place: str) -> None:
    """For a judge or a simulated user. A registered model may be tested elsewhere."""
    if isinstance(choice, ModelSpec) and choice.traces:
        raise InvalidInputError(say("trace.only_for_the_tested"), f"{place}.traces")


def refuse_templates_in(params: dict[str, JsonValue], prefix: str) -> None:
    """A value that is one variable and nothing else can only be meant to be filled in."""
    for name, value in params.items():
        if isinstance(value, str) and prompting.PLACEHOLDER.fullmatch(value):
            raise InvalidInputError(
                say("plan.template_in_params", value=value),
                f"{prefix}params.{name}",
            )


def check_column(column: str | None, place: str) -> None:
    if column is not None and jsonpaths.is_path(column):
        jsonpaths.compile_path(column, place)
