"""Who may reach whom, computed from each overlay as kustomize builds it. Nothing is sent."""

from itertools import product

import pytest

from evalbus.launcher import ALL
from tests.support.deployment import OVERLAYS, of_kind, with_every_component
from tests.support.network_policies import Pod, allows, selects

CALLERS = ("runner", "judge", "reporter")
BACK_ENDS = {"nats": 4222, "mongo": 27017, "minio": 9000}
OWN_LABELS = {"app.kubernetes.io/name": "evalbus", "app.kubernetes.io/component": "scorer"}

PODS = {
    "dns": Pod("kube-system", {"k8s-app": "kube-dns"}),
    "prometheus": Pod("monitoring", {}),
    "a team's pod": Pod("team", {}),  # a model, a worker, or an application that sends traces
    "subscriber": Pod("team", {"evalbus/subscriber": "true"}),
    "SandboxFusion": Pod("team", {"evalbus/code-sandbox": "true"}),
    "a scorer's namesake": Pod("team", OWN_LABELS),
    "a neighbour": Pod("evalbus", {}),
}
OUTSIDE = ("203.0.113.7", "10.1.2.3", "2001:db8::7")
IDENTITY_AGENT = ("169.254.170.23", "fd00:ec2::23")
LINK_LOCAL = ("169.254.169.254", "fe80::1", "fd00:ec2::254", *IDENTITY_AGENT)

DNS = {(53, "UDP"), (53, "TCP")}
USUAL = DNS | {(port, "TCP") for port in (*BACK_ENDS.values(), 443, 4318)}
HTTP = {(8400, "TCP")}
ANY = USUAL | HTTP | {(80, "TCP"), (8000, "TCP"), (8222, "TCP"), (8400, "UDP")}


def may_leave(source, target, has_identity):
    if source == "sandbox" or source in BACK_ENDS:
        return set()
    if source not in ALL:
        return ANY
    if target in LINK_LOCAL:  # A node's own DNS cache has such an address.
        return DNS | ({(80, "TCP")} if has_identity and target in IDENTITY_AGENT else set())
    is_to_a_sandbox = source == "scorer" and target in ("sandbox", "SandboxFusion")
    return ANY if source in CALLERS or is_to_a_sandbox else USUAL


def may_enter(source, target):
    if target == "sandbox":
        return HTTP if source == "scorer" else set()
    if target in ALL:
        return HTTP if target == "gateway" or source == "prometheus" else set()
    if target in BACK_ENDS:
        is_a_client = source in ALL or (source, target) == ("subscriber", "nats")
        return {(BACK_ENDS[target], "TCP")} if is_a_client else set()
    return ANY


def pods_of(overlay):
    workloads = of_kind(overlay, "Deployment", "StatefulSet")
    return {each["metadata"]["name"].removeprefix("evalbus-"): Pod.of(each) for each in workloads}


@pytest.mark.parametrize("name", [*OVERLAYS, "every component"])
def test_who_may_reach_whom(name):
    overlay = name if name in OVERLAYS else with_every_component()
    policies, own = of_kind(overlay, "NetworkPolicy"), pods_of(overlay)
    assert own.keys() == {*ALL, "sandbox", *(BACK_ENDS if name == "trial" else ())}
    ends = own | PODS | {address: address for address in (*OUTSIDE, *LINK_LOCAL)}

    found, wanted = {}, {}
    for source, target in product(ends, repeat=2):
        pair = ends[source], ends[target]
        found[source, target] = {port for port in ANY if allows(policies, *pair, *port)}
        leaving = may_leave(source, target, has_identity=name not in OVERLAYS)
        wanted[source, target] = leaving & may_enter(source, target)
    assert found == wanted


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_each_service_and_budget_selects_only_its_own_pods(overlay):
    for each in of_kind(overlay, "Service", "PodDisruptionBudget"):
        selector, about = each["spec"]["selector"], each["metadata"]
        selector = {"matchLabels": selector} if each["kind"] == "Service" else selector
        selected = [
            name
            for name, pod in pods_of(overlay).items()
            if pod.namespace == about["namespace"] and selects(selector, pod.labels)
        ]
        assert selected == [about["name"].removeprefix("evalbus-")]
