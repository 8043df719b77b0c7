"""Freezes a whole run."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from evalbus_registry.access.members import can_review
from evalbus_registry.catalogue.credentials import scope_of
from evalbus_registry.catalogue.named_collection import use_tag
from evalbus_registry.catalogue.secrets import (
    InlineParts,
    MaskedModel,
    routing_of,
    url_with_settings,
)
from evalbus_registry.planning import notes, own_code
from evalbus_registry.planning.checks import check_limits, check_name, check_plan
from evalbus_registry.planning.figures import give_full_names
from evalbus_registry.planning.judges import keep_credential, plan_judges
from evalbus_registry.planning.parts import EarlierKeys, PartResolver, without_archives
from evalbus_registry.planning.tasks import (
    SCORER_KEYS,
    check_sandbox,
    key_of,
    plan_metrics,
    plan_tasks,
)
from evalbus_registry.planning.variants import (
    check_against_tasks,
    notes_on_load,
    notes_on_vary,
    take_turns,
    variants_of,
)
from evalbus_shared.domain.errors import ConflictError, InvalidInputError, NotFoundError
from evalbus_shared.domain.identity import give_ids
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import ENVIRONMENT
from evalbus_shared.domain.plan import (
    AnswersInRun,
    OfflineSource,
    Plan,
    PlannedConversation,
    PlannedModel,
    PlannedTask,
)
from evalbus_shared.domain.runs import Run
from evalbus_shared.domain.specs.base import carry, suggest
from evalbus_shared.domain.specs.evals import (
    EarlierRun,
    EvalSpec,
    RescoreSpec,
    TaskRescore,
)
from evalbus_shared.domain.specs.models import AnswerSource, ModelSpec, RegisteredAnswers
from evalbus_shared.domain.specs.prompts import PromptSpec
from evalbus_shared.platform.ports.documents import Documents
from evalbus_shared.platform.security.masking import MASK, is_masked, secrets_in


class StoredRun(NamedTuple):
    """An earlier run, which a new one may name."""

    run: Run
    plan: Plan
    report: str | None


FindRun = Callable[[str, str], Awaitable[StoredRun]]  # by workspace and id


class Planner:
    def __init__(self, parts: PartResolver, find_run: FindRun, run: str) -> None:
        self._parts = parts
        self._find_run = find_run
        self._run = run
        self._scope = scope_of(parts.workspace, "run", run)
        self._model_notes: list[str] = []

    async def plan(self, spec: EvalSpec, inline: Mapping[str, InlineParts] | None = None) -> Plan:
        """`inline` has, by task, the parts whose secrets are stored already."""
        if spec.keys_from:
            self._parts.earlier_keys = await self._keys_of(spec.keys_from)
        tasks, is_published = await self._tasks(spec, inline or {})
        await self._check_reviewers(tasks)
        models = [
            model
            for number, choice in enumerate(spec.models)
            for model in await self._models(choice, tasks, f"models[{number}]")
        ]
        self._check_lent_secrets(spec, models)
        take_turns(models)
        if any(m.has_transcripts or (m.endpoint and m.endpoint.shows_its_steps) for m in models):
            for task in tasks:
                task.conversation = task.conversation or PlannedConversation()
        plan = carry(
            spec,
            Plan,
            workspace=self._parts.workspace,
            run=self._run,
            models=models,
            tasks=tasks,
            prompt=await self._parts.prompt(spec.prompt, "prompt"),
            published=is_published,
        )
        await own_code.give_versions(self._parts.catalogue.functions, plan)
        give_full_names(plan)
        check_plan(plan)
        check_limits(plan)
        plan.notes = [*self._model_notes, *notes_on_load(plan), *notes.on_run(plan)]
        await self._add_baselines(plan)
        return plan

    async def rescored(self, plan: Plan, spec: RescoreSpec, generation: int) -> Plan:
        if plan.published and spec.tasks:
            raise ConflictError(say("run.scoring_is_pinned", benchmark=plan.benchmark))
        self._parts.earlier_keys = await self._keys_of(plan.run)
        plan = plan.model_copy(deep=True)
        tasks = {task.name: task for task in plan.tasks}
        for number, change in enumerate(spec.tasks):
            place = f"tasks[{number}]"
            check_name(change.name, list(tasks), "task", f"{place}.name")
            scope = f"{self._scope}{generation}/{number}/"
            await self._rescore(tasks[change.name], change, scope, place)
        await own_code.renew_versions(self._parts.catalogue.functions, plan)
        check_plan(plan)
        return plan

    async def _rescore(
        self, task: PlannedTask, change: TaskRescore, scope: str, place: str
    ) -> None:
        """Each key that is given replaces the scorers that came from it."""
        metrics = await plan_metrics(
            self._parts, change.metrics or [], scope, f"{place}.metrics", {}
        )
        judges = await plan_judges(self._parts, change, scope, place, {})
        for judge in judges:
            judge.notes += notes.on_new_judge(judge)
            await keep_credential(self._parts, judge, task.judges)
        staying = [each for each in task.scorers if getattr(change, key_of(each), None) is None]
        scorers = [*staying, *metrics, *judges]
        task.scorers = sorted(scorers, key=lambda each: SCORER_KEYS.index(key_of(each)))
        give_ids(task)

    async def _tasks(
        self, spec: EvalSpec, inline: Mapping[str, InlineParts]
    ) -> tuple[list[PlannedTask], bool]:
        """The tasks, and whether they are those of a published benchmark."""
        parts = self._parts
        if spec.benchmark is None:
            return await plan_tasks(parts, spec.tasks, self._scope, inline), False
        benchmark = await parts.registered(parts.catalogue.benchmarks, spec.benchmark, "benchmark")
        if benchmark.publication:
            parts.uses.update(benchmark.publication.uses)
            await check_sandbox(parts, benchmark.publication.tasks)
            await self._note_routing(benchmark.publication.tasks)
            return benchmark.publication.tasks, True
        return await plan_tasks(parts, benchmark.spec.tasks, self._scope, benchmark.inline), False

    async def _note_routing(self, pinned: list[PlannedTask]) -> None:
        """A registered model's headers are not pinned, so the plan says how they stand now."""
        for endpoint in (each for task in pinned for each in task.endpoints()):
            if credential := await self._parts.catalogue.credentials.behind(endpoint):
                endpoint.routing = routing_of(credential)
                endpoint.shown_url = url_with_settings(credential)

    def _check_lent_secrets(self, spec: EvalSpec, models: list[PlannedModel]) -> None:
        """A task's secret goes to every model, so it is lent only for URLs that had it."""
        earlier = self._parts.earlier_keys
        known = {(each.url, each.proxy) for each in earlier.tested} if earlier else set()
        if all(
            (m.endpoint.url, m.endpoint.proxy) in known for m in models if m.endpoint and m.prompted
        ):
            return
        for number, task in enumerate(spec.tasks):
            for place, secret in secrets_in({"params": task.params}).items():
                if is_masked(secret):
                    problem = say("experiment.masked_key", mask=MASK)
                    raise InvalidInputError(problem, f"tasks[{number}].{place}")

    async def _check_reviewers(self, tasks: list[PlannedTask]) -> None:
        documents, workspace = self._parts.backends.documents, self._parts.workspace
        for number, task in enumerate(tasks):
            for name in task.review.reviewers if task.review else []:
                place = f"tasks[{number}].review.reviewers"
                await check_reviewer(documents, workspace, name, place)

    async def _earlier(self, run: str, place: str) -> StoredRun:
        try:
            return await self._find_run(self._parts.workspace, run)
        except NotFoundError as error:
            raise InvalidInputError(error.detail, place) from None

    async def _keys_of(self, run: str) -> EarlierKeys:
        workspace = self._parts.workspace
        plan = (await self._earlier(run, "keys_from")).plan
        names = {model.name: model.written_name for model in plan.models}
        endpoints = [(names.get(name, name), endpoint) for name, endpoint in plan.called()]
        environments = filter(None, (task.environment for task in plan.tasks))
        endpoints += [(ENVIRONMENT, each.server) for each in environments if each.server]
        return EarlierKeys(
            endpoints,
            tested=[model.endpoint for model in plan.models if model.endpoint],
            tasks={task.name: task.credential for task in plan.tasks},
            scope=scope_of(workspace, "run", run),
            new_scope=self._scope,
        )

    async def _models(
        self, choice: str | ModelSpec, tasks: list[PlannedTask], place: str
    ) -> list[PlannedModel]:
        """The model, or its variants."""
        vary = {} if isinstance(choice, str) else choice.vary
        if isinstance(choice, ModelSpec):
            choice = choice.name if choice.is_reference else choice.model_copy(update={"vary": {}})
        base = await self._parts.model(choice, self._scope, place)
        written = base.spec if isinstance(choice, str) else choice
        await self._check_traces(base.spec.traces, f"{place}.traces")
        self._model_notes += notes.on_model(written, base.endpoint, tasks)
        if not vary:
            return [await self._model(base, tasks, place)]
        check_against_tasks(vary, tasks, place)
        self._model_notes += notes_on_vary(base.spec, vary)
        if any(key.startswith("prompt.") for key in vary) and base.spec.prompt:
            # A part of a registered prompt can only be replaced once it is written out.
            prompt = await self._parts.prompt(base.spec.prompt, f"{place}.prompt")
            base.spec.prompt = PromptSpec(system=prompt.system, user=prompt.user)
        models = []
        for variant, spec in variants_of(base.spec, vary, place):
            masked = await self._parts.variant(base, spec, self._scope, f"{place}.vary.")
            models.append(await self._model(masked, tasks, f"{place}.vary"))
            models[-1].variant = variant
        return models

    async def _check_traces(self, dataset: str | None, place: str) -> None:
        """It need not exist, since the first spans make it."""
        versions = self._parts.catalogue.versions
        version = await versions.get(self._parts.workspace, dataset) if dataset else None
        if version and not all(file.is_traces for file in version.files):
            raise InvalidInputError(say("intake.has_files", name=dataset), place)

    async def _model(
        self, masked: MaskedModel, tasks: list[PlannedTask], place: str
    ) -> PlannedModel:
        spec = masked.spec
        return carry(
            spec,
            PlannedModel,
            endpoint=masked.endpoint,
            function=None if masked.endpoint or spec.function is None else str(spec.function),
            offline={} if masked.endpoint else await self._offline(spec, tasks, f"{place}.answers"),
            field=None if masked.endpoint else spec.field or spec.transcript,
            has_transcripts=spec.transcript is not None and not masked.endpoint,
            offline_price=None if masked.endpoint else spec.price,
            offline_capture={} if masked.endpoint else spec.capture,
            prompt=await self._parts.prompt(spec.prompt, f"{place}.prompt"),
            adapter=await self._parts.adapter(spec.adapter, "adapt_answer", f"{place}.adapter"),
        )

    async def _offline(
        self, spec: ModelSpec, tasks: list[PlannedTask], place: str
    ) -> dict[str, OfflineSource]:
        names = [task.name for task in tasks]
        if not isinstance(spec.answers, dict):
            return dict.fromkeys(names, await self._source(spec.answers, place))
        for name in spec.answers:
            check_name(name, names, "task", place)
        return {n: await self._source(spec.answers.get(n), f"{place}.{n}") for n in names}

    async def _source(self, answers: AnswerSource | None, place: str) -> OfflineSource:
        if answers is None:
            return OfflineSource()
        if not isinstance(answers, RegisteredAnswers):
            raise InvalidInputError(say("plan.local_answers"), place)
        if answers.dataset is not None:
            version = await self._parts.dataset(answers.dataset, f"{place}.dataset")
            return OfflineSource(
                dataset=f"{version.dataset}@{version.number}", files=without_archives(version.files)
            )
        assert answers.run is not None and answers.model is not None
        report = await self._earlier_report(answers.run, [answers.model], place)
        return OfflineSource(run=AnswersInRun(run=answers.run, model=answers.model, report=report))

    async def _add_baselines(self, plan: Plan) -> None:
        for number, gate in enumerate(plan.gates):
            if isinstance(earlier := gate.not_worse_than, EarlierRun):
                gated = [model.name for model in plan.gated_by(gate)]
                models = [earlier.model] if earlier.model else gated
                place = f"gates[{number}].not_worse_than"
                plan.baselines[earlier.run] = await self._earlier_report(earlier.run, models, place)

    async def _earlier_report(self, run: str, models: list[str], place: str) -> str:
        state = await self._earlier(run, f"{place}.run")
        if state.report is None:
            problem = say("plan.earlier_without_report", run=run, status=state.run.status.in_words)
            raise InvalidInputError(problem, f"{place}.run")
        for model in models:
            if model not in state.run.models:
                problem = say(
                    "plan.earlier_without_model",
                    run=run,
                    model=model,
                    hint=suggest(model, state.run.models),
                )
                raise InvalidInputError(problem, f"{place}.model")
        self._parts.uses.add(use_tag("run", run))
        return state.report


async def check_reviewer(documents: Documents, workspace: str, name: str, place: str) -> None:
    if not await can_review(documents, workspace, name):
        raise InvalidInputError(say("plan.not_a_reviewer", name=name), place)
