"""Starts the node's programs. `node.py` runs this inside namespaces of its own."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from devstack.kubernetes.stand_ins import PAUSE_IMAGE
from devstack.processes import Process, answers

_NAME = "evalbus-node"
# These addresses, and every port below, exist only in the node's network namespace.
_ADDRESS = "10.88.0.1"
_PODS = "10.89.0.0/24"
_SERVICES = "10.90.0.0/24"
_RUNTIME = "unix:///run/containerd/containerd.sock"
# The kubelet would set these for the whole machine, unless it finds them so.
_KERNEL_SETTINGS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}
_VOLUMES = 6  # three for each of two installations


def main(folder: Path, root: Path) -> None:
    """`root` has the unpacked Debian packages, which the node sees as if they were installed."""
    if os.getppid() != 1 or _has_a_route():
        sys.exit("this must run in namespaces of its own")
    _shield_the_machine(folder)
    _run("mount", "-t", "overlay", "-o", f"lowerdir=/usr:{root}/usr", "overlay", "/usr")
    _mount_cgroups()
    _make_the_network()
    _start_the_control_plane(folder)
    _start_the_workers(folder)
    _offer_volumes(folder)
    (folder / "ready").touch()
    signal.pause()


def _has_a_route() -> bool:
    return len(Path("/proc/net/route").read_text().splitlines()) > 1


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def _shield_the_machine(folder: Path) -> None:
    for place in ("/run", "/var/log", "/var/lib"):  # Some paths in them cannot be changed.
        _run("mount", "-t", "tmpfs", "tmpfs", place)
    for part in ("fs", "kernel", "vm"):
        _run("mount", "--bind", "-o", "ro", f"/proc/sys/{part}", f"/proc/sys/{part}")
    for setting, value in _KERNEL_SETTINGS.items():
        stand_in = folder / setting.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        _run("mount", "--bind", stand_in, f"/proc/sys/{setting}")
    _run("umount", "--recursive", "/sys")
    _run("mount", "-t", "sysfs", "sysfs", "/sys")
    _run("mount", "-o", "remount,bind,ro", "/sys")
    _run("mount", "--make-rshared", "/")  # among the node's own mounts: `unshare` cut them loose


def _mount_cgroups() -> None:
    """Mounted afresh, each hierarchy has the node's own cgroup as its top."""
    _run("mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        if controllers := line.split(":")[1]:
            place = Path("/sys/fs/cgroup", controllers.removeprefix("name="))
            place.mkdir()
            options = f"none,{controllers}" if "=" in controllers else controllers
            _run("mount", "-t", "cgroup", "-o", options, "cgroup", place)


def _make_the_network() -> None:
    socket.sethostname(_NAME)
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "address", "add", f"{_ADDRESS}/32", "dev", "lo")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _start_the_control_plane(folder: Path) -> None:
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    certificate, key = folder / "apiserver.crt", folder / "apiserver.key"
    _run("openssl", "genrsa", "-out", key, "2048")
    _run(
        *("openssl", "req", "-x509", "-key", key, "-out", certificate, "-subj", f"/CN={_NAME}"),
        *("-addext", f"subjectAltName=IP:{_ADDRESS}"),
    )
    cluster = {"server": f"https://{_ADDRESS}:6443", "certificate-authority": str(certificate)}
    kubeconfig = {
        "clusters": [{"name": _NAME, "cluster": cluster}],
        "users": [{"name": _NAME, "user": {"token": token}}],
        "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
        "current-context": _NAME,
    }
    client = {"kubeconfig": _write(folder / "kubeconfig", kubeconfig), "leader-elect": "false"}

    etcd = {"data-dir": folder / "etcd", "unsafe-no-fsync": "true"}
    _start(folder, "etcd", etcd, lambda: answers(2379, "/health"))
    api = {
        "etcd-servers": "http://127.0.0.1:2379",
        "advertise-address": _ADDRESS,
        "service-cluster-ip-range": _SERVICES,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": _NAME,
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "kubelet-preferred-address-types": "InternalIP",
    }
    _start(folder, "kube-apiserver", api, lambda: _succeeds("get", "--raw", "/readyz"))
    _start(folder, "kube-scheduler", client)
    controllers = {
        "service-account-private-key-file": key,
        "root-ca-file": certificate,
        "flex-volume-plugin-dir": folder / "plugins",
    }
    _start(folder, "kube-controller-manager", client | controllers)


def _start_the_workers(folder: Path) -> None:
    client = {"kubeconfig": folder / "kubeconfig"}
    containerd = {"config": _containerd_settings(folder)}
    _start(folder, "containerd", containerd, Path(_RUNTIME.removeprefix("unix://")).exists)

    kubelet = {
        "config": _write(folder / "kubelet.json", _kubelet_settings(folder)),
        "root-dir": folder / "kubelet",
        "node-ip": _ADDRESS,
    }
    _start(folder, "kubelet", client | kubelet, lambda: _succeeds("get", "node", _NAME))
    proxy = {
        "proxy-mode": "nftables",
        "cluster-cidr": _PODS,
        "oom-score-adj": 0,
        "conntrack-max-per-core": 0,
        "conntrack-tcp-timeout-established": 0,
        "conntrack-tcp-timeout-close-wait": 0,
    }
    _start(folder, "kube-proxy", client | proxy)
    corefile = folder / "Corefile"
    kubernetes = f"kubernetes cluster.local {{\n kubeconfig {folder}/kubeconfig {_NAME}\n}}"
    corefile.write_text(f".:53 {{\n bind {_ADDRESS}\n {kubernetes}\n}}\n")
    _start(folder, "coredns", {"conf": corefile})


def _containerd_settings(folder: Path) -> Path:
    addresses = {"type": "host-local", "subnet": _PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"type": "ptp", "ipam": addresses}
    networks = {"cniVersion": "0.4.0", "name": _NAME, "plugins": [network]}
    _write(folder / "cni/pods.conflist", networks)
    settings = folder / "containerd.toml"
    settings.write_text(f"""\
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
""")
    return settings


def _kubelet_settings(folder: Path) -> dict[str, Any]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": _RUNTIME,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "address": _ADDRESS,
        "clusterDNS": [_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": str(folder / "plugins"),
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "featureGates": {"KubeletInUserNamespace": True},
        # The disk is the machine's, and an image that is collected could not be pulled again.
        "evictionHard": {"nodefs.available": "500Mi"},
        "imageGCHighThresholdPercent": 100,
    }


def _offer_volumes(folder: Path) -> None:
    """Nothing provisions volumes here, so claims find these."""
    volumes = []
    for number in range(_VOLUMES):
        place = folder / f"volumes/{number}"
        place.mkdir(parents=True)
        place.chmod(0o777)
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(place)},
        }
        volume = {"kind": "PersistentVolume", "metadata": {"name": f"v{number}"}, "spec": spec}
        volumes.append({"apiVersion": "v1", **volume})
    listed = _write(folder / "volumes.json", {"apiVersion": "v1", "kind": "List", "items": volumes})
    _run("kubectl", "create", "--filename", listed)


def _start(
    folder: Path,
    program: str,
    options: Mapping[str, object],
    is_ready: Callable[[], bool] = lambda: True,
) -> None:
    """It is never stopped: it ends with the node's first process."""
    command = [program, *(f"--{name}={value}" for name, value in options.items())]
    process = Process(command, folder / f"{program}.log", is_ready)
    process.start()
    process.wait_until_ready()


def _succeeds(*arguments: str) -> bool:
    return not subprocess.run(["kubectl", *arguments], capture_output=True).returncode


def _write(file: Path, document: Mapping[str, Any]) -> Path:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(document))
    return file


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
