import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from devstack.tools import tool
from evalbus.launcher import ALL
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
)

SETTINGS = {f"EVALBUS_{name.upper()}" for name in Settings.model_fields}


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


def test_kube_prometheus_stack_selects_the_monitor_and_the_rules():
    resources = of_kind("production", "PodMonitor", "PrometheusRule")
    labels = [each["metadata"]["labels"] for each in resources]
    assert labels == [{"release": "kube-prometheus-stack"}] * 2


def test_the_optional_components_fit_the_rest(tmp_path):
    overlay = shutil.copytree(K8S, tmp_path / "k8s") / "overlays/production/kustomization.yaml"
    overlay.write_text(overlay.read_text().replace("# - ../../components", "- ../../components"))

    for resource in filter(is_built_in, built(overlay.parent)):
        kubernetes_validate.validate(resource, "1.34", strict=True)
    [route] = of_kind(overlay.parent, "HTTPRoute")
    [service] = [
        s for s in of_kind(overlay.parent, "Service") if "gateway" in s["metadata"]["name"]
    ]
    backend = {"name": service["metadata"]["name"], "port": service["spec"]["ports"][0]["port"]}
    assert route["spec"]["rules"][0]["backendRefs"] == [backend]
    assert route["metadata"]["namespace"] == service["metadata"]["namespace"]

    [account] = of_kind(overlay.parent, "ServiceAccount")
    settings = {key for each in of_kind(overlay.parent, "ConfigMap") for key in each["data"]}
    assert "EVALBUS_S3_POD_IDENTITY" in settings & SETTINGS
    for deployment in services_of(overlay.parent):
        pod = deployment["spec"]["template"]["spec"]
        assert pod["serviceAccountName"] == account["metadata"]["name"]
        keys = [each for each in pod["containers"][0]["env"] if "_S3_" in each["name"]]
        assert [each["valueFrom"]["secretKeyRef"]["optional"] for each in keys] == [True, True]


def test_compose_builds_each_image_once():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].values()
    built_images = sorted(each["image"] for each in services if "build" in each)
    assert built_images == ["evalbus", "evalbus-minio"]


@pytest.mark.deployment
def test_compose_reads_its_file_and_refuses_to_start_without_secrets(tmp_path):
    def config(secrets):
        (tmp_path / "env").write_text("".join(f"{k}={v}\n" for k, v in secrets.items()))
        command = [tool("docker-compose"), "--env-file", tmp_path / "env", "config"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert "is missing a value" in config({}).stderr
    services = yaml.safe_load(config(new_secrets()).stdout)["services"]
    for name in ALL:
        assert services[name]["command"] == ["serve", name]
        assert set(services[name]["environment"]) <= SETTINGS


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
