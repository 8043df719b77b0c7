"""Prints all that the SDK shows of the workspace at URL, with TOKEN."""

import re
import sys
from itertools import takewhile

from pydantic_core import to_json

import evalbus

KINDS = (
    *("models", "prompts", "rubrics", "adapters", "datasets", "benchmarks"),
    *("members", "tokens", "workspaces", "administrators"),
)


def drawn(plot):
    """What it names and marks. Each release lays it out, and writes its values, in its own way."""
    values = re.findall(r'font-weight="600">([-\d.]+)(%?)<', plot.svg)
    marks = {
        "titles": re.findall("<title>(.*?)</title>", plot.svg),
        "shapes": re.findall("<(circle|rect) ", plot.svg),
        "values": [round(float(value) / (100 if is_share else 1), 2) for value, is_share in values],
    }
    return plot.model_dump() | {"svg": marks}


def about_run(client, run):
    about = {"run": run, "log": list(client.runs.log(run.id))}
    if run.revision:
        about["report"] = client.runs.report(run.id)
        about["samples"] = list(client.runs.samples(run.id))
        about["plots"] = list(map(drawn, client.runs.plots(run.id)))
    if run.revision > 1:
        about["first_report"] = client.runs.report(run.id, revision=1)
    if run.reviewers:
        about["review"] = client.runs.review(run.id).get()
    if run.reviewers and run.revision:
        about["second_review"] = list(client.runs.review(run.id).second_cases())
    return about


def since_release_2(client):
    return {
        "groups": list(client.groups.list()),
        "people": list(client.people.list()),
        "caps": [client.spending.cap(), client.spending.ceiling()],
        "retention": client.retention.get(),
        "history": list(client.runs.history(task="nightly")),
    }


def about_workspace(client):
    runs = list(client.runs.list())
    shown = {kind: list(getattr(client, kind).list()) for kind in KINDS}
    datasets = [dataset.name for dataset in shown["datasets"]]
    if hasattr(client, "spending"):
        shown |= since_release_2(client)
    return shown | {
        "runs": {run.name: about_run(client, run) for run in runs if not run.status.is_active},
        "rows": {name: list(client.datasets.rows(name)) for name in datasets},
        "versions": {name: list(client.datasets.versions(name)) for name in datasets},
        "leaderboard": list(client.benchmarks.leaderboard("board")),
        "webhooks": [each.model_dump(exclude={"last_attempt"}) for each in client.webhooks.list()],
        "audit": list(client.audit()),
        "outputs": list(client.outputs()),
        "events": list(takewhile(lambda e: e.subject != runs[0].id, client.events(after="0"))),
    }


if __name__ == "__main__":
    with evalbus.Client(*sys.argv[1:]) as client:
        sys.stdout.buffer.write(to_json(about_workspace(client)))
