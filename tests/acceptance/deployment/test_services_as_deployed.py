"""Each service runs as the built manifests say. Only addresses and secrets are the test's."""

import json
import re
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from devstack.processes import HOST, Process, answers, free_port
from devstack.servers import Nats, environment_for
from tests.support.deployment import (
    API_KEY,
    K8S,
    assert_whole,
    judged_eval,
    new_secrets,
    of_kind,
    services_of,
)
from tests.support.evals import run_eval_blocking
from tests.support.fake_endpoint import FakeEndpoint
from tests.support.servers import unique_name

# Other processes would each start the seven services again.
pytestmark = pytest.mark.xdist_group("deployed")

ADDRESSES = ("EVALBUS_NATS_URL", "EVALBUS_S3_URL", "EVALBUS_S3_BUCKET")


def environment_of(container, secret):
    config_maps = {each["metadata"]["name"]: each["data"] for each in of_kind("trial", "ConfigMap")}
    environment = {}
    for source in container["envFrom"]:
        environment |= config_maps[source["configMapRef"]["name"]]
    for variable in container["env"]:
        reference = variable["valueFrom"]["secretKeyRef"]
        if reference["key"] in secret or not reference.get("optional"):
            environment[variable["name"]] = secret[reference["key"]]
    return environment


def pod_for(deployment, secret, folder):
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    environment = environment_of(container, secret)
    assert [int(environment["EVALBUS_PORT"])] == [p["containerPort"] for p in container["ports"]]
    port = free_port()
    environment |= {name: secret[name] for name in ADDRESSES}
    environment |= {"EVALBUS_HOST": HOST, "EVALBUS_PORT": str(port)}
    probes = [container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
    program, *arguments = [*container["command"], *container["args"]]
    pod = Process(
        [str(Path(sys.executable).with_name(program)), *arguments],
        folder / f"{deployment['metadata']['name']}.log",
        lambda: all(map(partial(answers, port), (probe["httpGet"]["path"] for probe in probes))),
        environment,
    )
    pod.url = f"http://{HOST}:{port}"
    return pod


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, mongo_server, minio_server):
    """The services, after one run."""
    folder = tmp_path_factory.mktemp("deployed")
    nats = Nats(folder / "nats", "--config", str(K8S / "overlays/trial/nats.conf"))
    secret = new_secrets() | environment_for(nats, mongo_server, minio_server, unique_name())
    nats.environment = secret
    pods = {d["metadata"]["name"]: pod_for(d, secret, folder) for d in services_of("trial")}
    with ExitStack() as stack:
        for pod in pods.values():
            pod.start()
            stack.callback(pod.kill)
        stack.enter_context(nats)
        for pod in pods.values():
            pod.wait_until_ready()
        gateway = SimpleNamespace(
            url=pods["evalbus-gateway"].url, admin_token=secret["EVALBUS_ADMIN_TOKEN"]
        )
        outcome = run_eval_blocking(gateway, *judged_eval(stack.enter_context(FakeEndpoint())))
        yield SimpleNamespace(pods=pods, nats=nats, secret=secret, outcome=outcome)


def test_a_run_completes(deployed):
    assert_whole(deployed.outcome)


def test_keda_finds_its_streams_and_consumers_where_it_looks(deployed):
    monitor = f"http://{HOST}:{deployed.nats.monitor_port}/jsz"
    for scaler in of_kind("production", "ScaledObject"):
        wanted = scaler["spec"]["triggers"][0]["metadata"]
        query = {"acc": wanted["account"], "consumers": "true", "config": "true"}
        [account] = httpx.get(monitor, params=query).json()["account_details"]
        [stream] = [each for each in account["stream_detail"] if each["name"] == wanted["stream"]]
        [consumer] = stream["consumer_detail"]
        assert consumer["name"] == wanted["consumer"]
        assert consumer["delivered"]["consumer_seq"] > 0
        assert scaler["spec"]["scaleTargetRef"]["name"] == f"evalbus-{consumer['name']}"


def test_the_dashboard_and_the_alerts_use_metrics_and_labels_that_exist(deployed):
    labels = {}
    for pod in deployed.pods.values():
        for family in text_string_to_metric_families(httpx.get(f"{pod.url}/metrics").text):
            labels |= {
                sample.name: {*sample.labels, "pod", "container"} for sample in family.samples
            }

    [board] = [c["data"] for c in of_kind("production", "ConfigMap") if "evalbus.json" in c["data"]]
    [alerts] = of_kind("production", "PrometheusRule")
    queries = [query for p in json.loads(board["evalbus.json"])["panels"] for query in p["targets"]]
    for query in [*queries, *alerts["spec"]["groups"][0]["rules"]]:
        names = re.findall(r"\b(?:evalbus|process)_\w+", query["expr"])
        assert names or "up{" in query["expr"]
        grouped = ",".join(re.findall(r"by \((.*?)\)", query["expr"]))
        used = {*re.findall(r"\w+", grouped), *re.findall(r'(\w+)[=!]~?"', query["expr"])}
        for name in names:
            assert used <= labels[name], query


def test_logs_are_json_with_the_run_and_without_a_secret(deployed):
    secrets = [API_KEY, *(v for k, v in deployed.secret.items() if re.search("SECRET|PASS|TOK", k))]
    for name, pod in deployed.pods.items():
        log = pod.log.read_text()
        lines = [json.loads(line) for line in log.splitlines()]
        assert all({"timestamp", "level", "event"} <= line.keys() for line in lines)
        assert not [secret for secret in secrets if secret in log]
        if name in ("evalbus-runner", "evalbus-scorer", "evalbus-judge"):
            assert deployed.outcome.run.id in {line.get("run") for line in lines}
