"""What the tests of deployment and operation share: the manifests, and a run to check with."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import yaml

from devstack.tools import tool

ROOT = Path(__file__).parents[2]
K8S = ROOT / "deploy" / "k8s"
OVERLAYS = sorted(folder.name for folder in (K8S / "overlays").iterdir())
API_KEY = "sk-must-stay-secret"


@cache
def built(overlay):
    command = [tool("kustomize"), "build", K8S / "overlays" / overlay]
    return list(yaml.safe_load_all(subprocess.check_output(command)))


@cache
def with_every_component():
    """The production overlay, with the components that it offers switched on."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    overlay = shutil.copytree(K8S, Path(folder, "k8s")) / "overlays/production"
    file = overlay / "kustomization.yaml"
    file.write_text(file.read_text().replace("# - ../../components", "- ../../components"))
    return overlay


def of_kind(overlay, *kinds):
    return [resource for resource in built(overlay) if resource["kind"] in kinds]


def services_of(overlay):
    """The Deployments of the services that have back ends, so not the sandbox's."""
    deployments = of_kind(overlay, "Deployment")
    return [each for each in deployments if each["metadata"]["namespace"] == "evalbus"]


def is_built_in(resource):
    return resource["kind"] not in ("ScaledObject", "PodMonitor", "PrometheusRule", "HTTPRoute")


def new_secrets():
    lines = subprocess.check_output([ROOT / "deploy" / "new-secrets"], text=True).split()
    return dict(line.split("=", 1) for line in lines)


def echo_rows(count):
    """A model that echoes its prompt gets three in four of these right."""
    return [{"input": f"q{n}", "reference": f"q{n}" if n % 4 else "no"} for n in range(count)]


def judged_eval(endpoint, rows=20):
    """An eval and its files, which take the runner, the scorer and the judge."""
    endpoint.script = lambda call: '{"score": 4}' if call.model == "judge" else call.prompt
    judge = {"model": endpoint.model("judge", model="judge")}
    spec = {
        "models": [endpoint.model("echo", api_key=API_KEY, limits={"concurrency": 8})],
        "tasks": [{"name": "t", "files": ["d.jsonl"], "metrics": ["accuracy"], "judge": judge}],
    }
    return spec, {"d.jsonl": echo_rows(rows)}


def assert_whole(outcome, rows=20):
    assert outcome.run.status == "completed", outcome.run.failure
    accuracy, judged = outcome.figure("accuracy.accuracy"), outcome.figure("judge.score")
    assert (accuracy.value, accuracy.n) == (0.75, rows)
    assert (judged.value, judged.n) == (4, rows)
