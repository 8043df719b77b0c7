import shutil
import subprocess
import tomllib
from operator import itemgetter

import kubernetes_validate
import pytest
import yaml

from devstack.tools import tool
from evalbus.launcher import ALL
from evalbus_scorer.datasets import ingest
from evalbus_scorer.metrics.execution import server
from evalbus_scorer.metrics.execution.bubblewrap import memory_mb_of
from evalbus_scorer.metrics.execution.jobs import Job
from evalbus_shared.platform.process import memory
from evalbus_shared.platform.process.settings import Settings
from tests.support.deployment import (
    K8S,
    OVERLAYS,
    ROOT,
    built,
    is_built_in,
    new_secrets,
    of_kind,
    services_of,
    with_every_component,
)

SETTINGS = {f"EVALBUS_{name.upper()}" for name in Settings.model_fields}


def container_of(overlay, service):
    deployments = {each["metadata"]["name"]: each for each in of_kind(overlay, "Deployment")}
    return deployments[f"evalbus-{service}"]["spec"]["template"]["spec"]["containers"][0]


def placed_in(overlay):
    placed = (each for each in built(overlay) if each["kind"] != "Namespace")
    return sorted(each["metadata"]["namespace"] for each in placed)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_built_in_kinds_fit_the_kubernetes_schema(overlay):
    for resource in filter(is_built_in, built(overlay)):
        kubernetes_validate.validate(resource, "1.34", strict=True)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_service_has_time_to_drain_and_only_real_settings(overlay):
    [settings] = [c["data"] for c in of_kind(overlay, "ConfigMap") if "EVALBUS_PORT" in c["data"]]
    pods = [each["spec"]["template"]["spec"] for each in services_of(overlay)]
    assert sorted(pod["containers"][0]["args"][1] for pod in pods) == sorted(ALL)
    for pod in pods:
        assert pod["terminationGracePeriodSeconds"] > int(settings["EVALBUS_DRAIN_SECONDS"]) + 5
        assert {*settings, *(each["name"] for each in pod["containers"][0]["env"])} <= SETTINGS


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_no_manifest_holds_a_secret_and_the_script_makes_all_that_are_needed(overlay):
    assert of_kind(overlay, "Secret") == []
    first, second = new_secrets(), new_secrets()
    assert [name for name in first if first[name] == second[name]] == ["EVALBUS_S3_ACCESS_KEY"]
    for workload in of_kind(overlay, "Deployment", "StatefulSet"):
        for variable in workload["spec"]["template"]["spec"]["containers"][0]["env"]:
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                assert reference.get("optional") or reference["key"] in first


@pytest.mark.parametrize("overlay", ["production", "production-hpa"])
def test_the_autoscaler_alone_sets_the_replicas_of_what_it_scales(overlay):
    scalers = of_kind(overlay, "ScaledObject", "HorizontalPodAutoscaler")
    scaled = {scaler["spec"]["scaleTargetRef"]["name"] for scaler in scalers}
    deployments = of_kind(overlay, "Deployment")
    unset = {each["metadata"]["name"] for each in deployments if "replicas" not in each["spec"]}
    assert scaled == unset == {"evalbus-runner", "evalbus-scorer", "evalbus-judge"}


@pytest.mark.parametrize("name", OVERLAYS)
def test_another_namespace_is_named_everywhere(name, tmp_path):
    file = shutil.copytree(K8S, tmp_path / "k8s") / "overlays" / name / "kustomization.yaml"
    kustomization = yaml.safe_load(file.read_text())
    kustomization["components"].append("../../components/namespace")
    file.write_text(yaml.dump(kustomization))
    moved = file.parent

    spaces = {each["metadata"]["name"]: each["metadata"] for each in of_kind(moved, "Namespace")}
    assert spaces.keys() == {"my-evalbus", "my-evalbus-sandbox"}
    assert spaces["my-evalbus"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert placed_in(moved) == [f"my-{namespace}" for namespace in placed_in(name)]
    [settings] = [c for c in of_kind(moved, "ConfigMap") if "EVALBUS_PORT" in c["data"]]
    url = "http://evalbus-sandbox.my-evalbus-sandbox.svc:8400"
    assert settings["data"]["EVALBUS_CODE_SANDBOX_URL"] == url
    reference = {"configMapRef": {"name": settings["metadata"]["name"]}}
    assert container_of(moved, "scorer")["envFrom"] == [reference]
    [policy] = [p for p in of_kind(moved, "NetworkPolicy") if "sandbox" in p["metadata"]["name"]]
    [peer] = policy["spec"]["ingress"][0]["from"]
    assert peer["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "my-evalbus"}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_a_pod_that_is_not_ready_holds_up_no_drain(overlay):
    budgets = [each["spec"] for each in of_kind(overlay, "PodDisruptionBudget")]
    assert {each.get("unhealthyPodEvictionPolicy") for each in budgets} == {"AlwaysAllow"}


def test_kube_prometheus_stack_selects_the_monitor_and_the_rules():
    resources = of_kind("production", "PodMonitor", "PrometheusRule")
    labels = [each["metadata"]["labels"] for each in resources]
    assert labels == [{"release": "kube-prometheus-stack"}] * 2


def test_the_optional_components_fit_the_rest():
    overlay = with_every_component()
    for resource in filter(is_built_in, built(overlay)):
        kubernetes_validate.validate(resource, "1.34", strict=True)
    [route] = of_kind(overlay, "HTTPRoute")
    [service] = [s for s in of_kind(overlay, "Service") if "gateway" in s["metadata"]["name"]]
    backend = {"name": service["metadata"]["name"], "port": service["spec"]["ports"][0]["port"]}
    assert route["spec"]["rules"][0]["backendRefs"] == [backend]
    assert route["metadata"]["namespace"] == service["metadata"]["namespace"]

    [account] = of_kind(overlay, "ServiceAccount")
    settings = {key for each in of_kind(overlay, "ConfigMap") for key in each["data"]}
    assert "EVALBUS_S3_POD_IDENTITY" in settings & SETTINGS
    for deployment in services_of(overlay):
        pod = deployment["spec"]["template"]["spec"]
        assert pod["serviceAccountName"] == account["metadata"]["name"]
        keys = [each for each in pod["containers"][0]["env"] if "_S3_" in each["name"]]
        assert [each["valueFrom"]["secretKeyRef"]["optional"] for each in keys] == [True, True]


@pytest.mark.parametrize("name", [*OVERLAYS, "every component"])
def test_the_sandbox_is_alone_in_its_namespace_with_no_secret_and_little_privilege(name):
    overlay = name if name in OVERLAYS else with_every_component()
    levels = {
        each["metadata"]["name"]: each["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        for each in of_kind(overlay, "Namespace")
    }
    assert levels == {"evalbus": "restricted", "evalbus-sandbox": "privileged"}
    placed = [each for each in built(overlay) if each["kind"] != "Namespace"]
    apart = [each for each in placed if each["metadata"]["namespace"] != "evalbus"]
    kinds = ["Deployment", "NetworkPolicy", "PodDisruptionBudget", "Service"]
    assert sorted(each["kind"] for each in apart) == kinds
    deployment, _, _, service = sorted(apart, key=itemgetter("kind"))

    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert not (pod["automountServiceAccountToken"] or pod["enableServiceLinks"])
    assert not pod.keys() & {"serviceAccountName", "hostNetwork", "hostPID", "hostIPC"}
    assert all("emptyDir" in volume for volume in pod["volumes"]) and "envFrom" not in container
    variables = {each["name"]: each["value"] for each in container["env"]}
    assert variables.keys() <= SETTINGS
    assert pod["terminationGracePeriodSeconds"] > int(variables["EVALBUS_DRAIN_SECONDS"]) + 5
    assert pod["securityContext"]["runAsNonRoot"]
    others = container_of(overlay, "scorer")
    assert (container["image"], container["securityContext"]) == (
        others["image"],
        others["securityContext"],
    )

    [settings] = [c["data"] for c in of_kind(overlay, "ConfigMap") if "EVALBUS_PORT" in c["data"]]
    host = "{name}.{namespace}.svc".format(**service["metadata"])
    url = f"http://{host}:{service['spec']['ports'][0]['port']}"
    assert settings["EVALBUS_CODE_SANDBOX_URL"] == url


def test_the_limits_have_room_for_the_largest_program_and_for_two_helpers():
    def limit_mb(service):
        return 1024 * int(container_of("trial", service)["resources"]["limits"]["memory"][:-2])

    assert limit_mb("sandbox") >= server._OWN_MB + memory_mb_of(Job("pass", memory_mb=4096))
    helpers = 2 * ingest._NATIVE_READER_BYTES / 2**20
    assert limit_mb("scorer") * memory._USABLE_SHARE >= 512 + helpers


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_selectors_stay_as_release_2_made_them_and_images_have_this_version(overlay):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for deployment in services_of(overlay):
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        labels = {"name": "evalbus", "component": container["args"][1]}
        selected = {f"app.kubernetes.io/{key}": value for key, value in labels.items()}
        assert deployment["spec"]["selector"] == {"matchLabels": selected}
        assert container["image"].endswith(f"evalbus:{version}")


@pytest.mark.deployment
def test_prometheus_reads_the_alerts_and_fires_one(tmp_path):
    [rules] = of_kind("production", "PrometheusRule")
    away = {
        "exp_labels": {"severity": "critical", "backend": "bus"},
        "exp_annotations": {
            "summary": "The bus back end is away. Runs wait, and go on once it is back."
        },
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": 'evalbus_backend_up{backend="bus"}', "values": "1 0 0 0 0"}],
        "alert_rule_test": [
            {"eval_time": "1m", "alertname": "EvalbusBackendAway", "exp_alerts": []},
            {"eval_time": "4m", "alertname": "EvalbusBackendAway", "exp_alerts": [away]},
        ],
    }
    (tmp_path / "rules.yaml").write_text(yaml.dump(rules["spec"]))
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": [case]}))
    subprocess.run([tool("promtool"), "test", "rules", "test.yaml"], cwd=tmp_path, check=True)
