"""A real Kubernetes API server, with no nodes, is asked to accept the manifests."""

import copy
import secrets
import ssl
from contextlib import suppress

import httpx
import pytest

from devstack.processes import HOST, Process, answers, free_port
from devstack.tools import tool
from tests.support.certificates import make_certificates
from tests.support.deployment import OVERLAYS, built, is_built_in, of_kind, services_of

pytestmark = pytest.mark.deployment


def etcd_in(folder, port):
    url, peer = f"http://{HOST}:{port}", f"http://{HOST}:{free_port()}"
    command = [tool("etcd"), f"--data-dir={folder}/etcd"]
    command += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    command += [f"--initial-cluster=default={peer}"]
    return Process(command, folder / "etcd.log", lambda: answers(port, "/health"))


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    files = make_certificates(folder)
    etcd_port, port, token = free_port(), free_port(), secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    options = {
        "etcd-servers": f"http://{HOST}:{etcd_port}",
        "bind-address": HOST,
        "advertise-address": HOST,
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": files.certificate,
        "tls-private-key-file": files.key,
        "token-auth-file": folder / "tokens.csv",
        "service-account-issuer": "evalbus-test",
        "service-account-key-file": files.key,
        "service-account-signing-key-file": files.key,
        "disable-admission-plugins": "ServiceAccount",  # no controller makes the default account
    }
    command = [tool("kube-apiserver"), *(f"--{name}={value}" for name, value in options.items())]
    client = httpx.Client(
        base_url=f"https://{HOST}:{port}",
        headers={"Authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=files.authority),
        timeout=60,
    )

    def is_ready():
        with suppress(httpx.TransportError):
            return client.get("/readyz").is_success

    with client, etcd_in(folder, etcd_port), Process(command, folder / "api.log", is_ready):
        for namespace in of_kind("trial", "Namespace"):
            client.post("/api/v1/namespaces", json=namespace).raise_for_status()
        yield client


def try_to_create(api, resource):
    version = resource["apiVersion"]
    group = "/api/v1" if version == "v1" else f"/apis/{version}"
    kinds = api.get(group).json()["resources"]
    plural = next(each["name"] for each in kinds if each["kind"] == resource["kind"])
    options = {"dryRun": "All", "fieldValidation": "Strict"}
    namespace = resource["metadata"]["namespace"]
    return api.post(f"{group}/namespaces/{namespace}/{plural}", json=resource, params=options)


def pod_of(workload):
    """Pod Security only warns about a workload. It is the pod that it refuses."""
    spec = copy.deepcopy(workload["spec"]["template"]["spec"])
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        volume = {"name": name, "persistentVolumeClaim": {"claimName": name}}
        spec.setdefault("volumes", []).append(volume)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": workload["metadata"], "spec": spec}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_built_in_kind_and_its_pods_are_accepted_without_a_warning(api, overlay):
    resources = [
        each for each in built(overlay) if is_built_in(each) and each["kind"] != "Namespace"
    ]
    pods = map(pod_of, of_kind(overlay, "Deployment", "StatefulSet"))
    for resource in [*resources, *pods]:
        reply = try_to_create(api, resource)
        assert reply.is_success, reply.text
        assert "warning" not in reply.headers


def test_the_restricted_level_is_enforced(api):
    pod = pod_of(services_of("trial")[0])
    del pod["spec"]["securityContext"]["seccompProfile"]
    assert 'violates PodSecurity "restricted' in try_to_create(api, pod).json()["message"]
