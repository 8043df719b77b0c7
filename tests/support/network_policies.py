"""Says whether Kubernetes' network policies let a connection through. It sends nothing."""

from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network


@dataclass(frozen=True)
class Pod:
    namespace: str
    labels: dict[str, str]
    named_ports: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, workload):
        template = workload["spec"]["template"]
        ports = (port for each in template["spec"]["containers"] for port in each["ports"])
        named = {port["name"]: port["containerPort"] for port in ports}
        return cls(workload["metadata"]["namespace"], template["metadata"]["labels"], named)


def allows(policies, source, target, port, protocol="TCP"):
    """Each end is a `Pod`, or an address outside the cluster."""

    def lets(pod, direction, other):
        peers_key = {"Egress": "to", "Ingress": "from"}[direction]
        binding = [each for each in policies if _binds(each, pod, direction)]
        return not binding or any(
            _has_port(rule.get("ports"), target, port, protocol)
            and _has_peer(rule.get(peers_key), policy["metadata"]["namespace"], other)
            for policy in binding
            for rule in policy["spec"].get(direction.lower(), [])
        )

    return lets(source, "Egress", target) and lets(target, "Ingress", source)


def selects(selector, labels):
    assert selector.keys() <= {"matchLabels", "matchExpressions"}
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "In" for each in expressions)
    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(labels.get(each["key"]) in each["values"] for each in expressions)


def _binds(policy, pod, direction):
    return (
        isinstance(pod, Pod)
        and pod.namespace == policy["metadata"]["namespace"]
        and direction in policy["spec"]["policyTypes"]
        and selects(policy["spec"]["podSelector"], pod.labels)
    )


def _has_port(ports, target, port, protocol):
    named = target.named_ports if isinstance(target, Pod) else {}
    assert all(each.keys() <= {"port", "protocol"} for each in ports or [])
    return not ports or any(
        named.get(each["port"], each["port"]) == port and each.get("protocol", "TCP") == protocol
        for each in ports
    )


def _has_peer(peers, namespace, other):
    return not peers or any(_is_peer(peer, namespace, other) for peer in peers)


def _is_peer(peer, namespace, other):
    if block := peer.get("ipBlock"):
        if isinstance(other, Pod):  # Some network plug-ins match no pod by its address.
            return False
        inside, *excepted = (
            ip_address(other) in ip_network(each)
            for each in [block["cidr"], *block.get("except", [])]
        )
        return inside and not any(excepted)
    if not isinstance(other, Pod):
        return False
    name = "kubernetes.io/metadata.name"
    namespaces = peer.get("namespaceSelector", {"matchLabels": {name: namespace}})
    is_there = selects(namespaces, {name: other.namespace})
    return is_there and selects(peer.get("podSelector", {}), other.labels)
