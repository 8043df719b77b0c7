"""`evalbus run`."""

import os
from pathlib import Path

from evalbus.commands.common import Exit
from evalbus.commands.following import follow_run, make_folder
from evalbus.commands.terminal import echo_json, warn
from evalbus.connecting import connect
from evalbus.evalfile.loading import EvalFile
from evalbus.sdk.client import Client
from evalbus.sdk.functions import working
from evalbus.sdk.uploads import with_uploaded_data
from evalbus_shared.domain.endpoints import sent_in_body
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.runs import Run, RunStatus
from evalbus_shared.domain.specs.evals import (
    Budget,
    EvalSpec,
    RunKeys,
    fingerprint,
    format_2_fingerprint,
)
from evalbus_shared.domain.specs.models import ModelKeys, ModelSpec
from evalbus_shared.domain.specs.tasks import metric_urls
from evalbus_shared.platform.security.masking import Secrets, mask_spec, secrets_in, setting_as_tree

with lazy_imports():
    from evalbus.commands.tables import show_dry_run

_RESUMABLE = (
    RunStatus.QUEUED,
    RunStatus.RUNNING,
    RunStatus.PAUSED,
    RunStatus.AWAITING_REVIEW,
    RunStatus.FAILED,
    RunStatus.CANCELLED,
)


def run_file(
    file: EvalFile, data: Path | None, as_json: bool, out: Path | None, resume: bool
) -> Exit:
    make_folder(out)
    with connect(data) as client:
        spec = with_uploaded_data(file, client.datasets, resuming=resume)
        with file.document.naming_lines():
            run = _unfinished(client, spec) if resume else _start(client, spec)
        with working(client.functions, file.in_memory.functions.all(), run.id) as worker:
            if resume and run.status is not RunStatus.AWAITING_REVIEW:
                budget, keys = spec.budget or Budget(), _keys_in(spec)
                with file.document.naming_lines():
                    run = client.runs.resume(run.id, budget=budget, credentials=keys)
            status, ended = follow_run(client, run, as_json, out, worker)
    if advice := _how_to_go_on(ended, client, data):
        warn(advice)
    return status


def preview_file(file: EvalFile, data: Path | None, as_json: bool) -> None:
    with connect(data) as client:
        spec = with_uploaded_data(file, client.datasets)
        with file.document.naming_lines():
            preview = client.runs.dry_run(spec)
    if as_json:
        echo_json(preview)
    else:
        show_dry_run(preview)


def _start(client: Client, spec: EvalSpec) -> Run:
    earlier = _latest(client, spec, RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.PAUSED)
    if not os.environ.get("EVALBUS_URL"):  # A run that was left counts as cancelled.
        _refuse_to_pay_twice(_latest(client, spec, RunStatus.CANCELLED))
    run = client.runs.create(spec)
    if earlier:
        warn(f"Starting anew. Run {earlier.id} of this file is unfinished; --resume continues one.")
    return run


def _refuse_to_pay_twice(left: Run | None) -> None:
    if left and left.has_batches_going:
        raise InvalidInputError(
            f"run {left.id} of this file has batches at the provider. Add --resume to pick them "
            f"up, or first give them up with: evalbus runs cancel {left.id}"
        )


def _unfinished(client: Client, spec: EvalSpec) -> Run:
    run = _latest(client, spec, *_RESUMABLE)
    if run is None:
        raise InvalidInputError(
            "there is no unfinished run of this file and its data and functions. Only `budget` and "
            "keys may change before --resume; leave that flag out to start a new run"
        )
    return run


def _keys_in(spec: EvalSpec) -> RunKeys:
    """The file's present secrets, since the run may have stopped for want of them."""
    inline = [model for model in spec.models if isinstance(model, ModelSpec)]
    judges = {task.name: task.judge.model for task in spec.tasks if task.judge}
    judges |= {
        f"{task.name}/{judge.label}/{model.name}": model
        for task in spec.tasks
        for judge in task.judges
        for model in judge.members
        if isinstance(model, ModelSpec)
    }
    users = {task.name: task.user.model for task in spec.tasks if task.user}
    environments = {task.name: task.environment for task in spec.tasks if task.environment}
    of_judges = {t: _keys_of(judge) for t, judge in judges.items() if isinstance(judge, ModelSpec)}
    of_metrics = {
        f"{task.name}/{str(metric.label).replace('.', '_')}": ModelKeys(
            url=metric.url, headers=metric.headers
        )
        for task in spec.tasks
        for metric in metric_urls(task.metrics)
    }
    return RunKeys(
        models={model.name: _keys_of(model) for model in inline if model.url or _secrets_of(model)},
        judges=of_judges | of_metrics,
        users={t: _keys_of(user) for t, user in users.items() if isinstance(user, ModelSpec)},
        environments={
            task: ModelKeys(url=each.mcp, headers=each.headers)
            for task, each in environments.items()
            if each.mcp
        },
        tasks={t.name: found for t in spec.tasks if (found := secrets_in({"params": t.params}))},
    )


def _keys_of(model: ModelSpec) -> ModelKeys:
    keys = ModelKeys(secrets=_secrets_of(model))
    if not model.is_reference:
        keys.url, keys.auth = model.url, model.auth
        keys.api_key = None if model.auth else model.api_key or ""
        keys.headers, keys.proxy = model.headers, model.proxy
    return keys


def _secrets_of(model: ModelSpec) -> Secrets:
    """Those in its `params`, `body` and `vary`. All values of a varied key have the same."""
    secrets = secrets_in(sent_in_body(model))
    for key, values in model.vary.items():
        secrets |= secrets_in(setting_as_tree(key, values[0]))
    return secrets


def _latest(client: Client, spec: EvalSpec, *statuses: RunStatus) -> Run | None:
    # A stored fingerprint cannot be worked out again, and some cover the secrets in a body.
    specs = (mask_spec(spec), spec)
    wanted = {*map(fingerprint, specs), *map(format_2_fingerprint, specs)}
    runs = (run for status in statuses for run in client.runs.list(status=status))
    same_file = (run for run in runs if run.fingerprint in wanted)
    return max(same_file, key=lambda run: run.created_at, default=None)


def _how_to_go_on(run: Run, client: Client, data: Path | None) -> str | None:
    if run.pause and run.pause.goes_on and os.environ.get("EVALBUS_URL"):
        return (
            "It goes on by itself once `evalbus spending get` shows room under the cap.\n"
            f"From then on, `evalbus runs wait {run.id}` follows it."
        )
    if run.pause and run.pause.by == "workspace":
        return "Once `evalbus spending get` shows room under the cap, add --resume to go on."
    if run.status is RunStatus.PAUSED:
        return "To go on without paying twice, raise `budget` in the file and add --resume."
    if run.status in (RunStatus.CANCELLED, RunStatus.FAILED):
        return "To go on from here, run the same command with --resume."
    if run.status is not RunStatus.AWAITING_REVIEW:
        return None
    serve = f"evalbus serve --data {data}" if data else "evalbus serve"
    where = client.url if os.environ.get("EVALBUS_URL") else f"the console that `{serve}` starts"
    return (
        f"The reviewers ({', '.join(run.reviewers)}) now score its answers at {where}.\n"
        f"Once all have submitted, `evalbus runs wait {run.id}` shows the report."
    )
