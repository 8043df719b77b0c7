"""The node as seen from outside: its namespaces, and the `kubectl` and `docker` that reach it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devstack.kubernetes import stand_ins
from devstack.processes import Process
from devstack.tools import debian_root, own_tool

_DEBIAN_PACKAGES = (
    "buildah",
    "catatonit",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "mmdebstrap",
    "nftables",
    "runc",
)
_PROGRAMS = ("coredns", "etcd", "kube-apiserver", "kubectl", "kubelet")
_CGROUPS = Path("/sys/fs/cgroup")

# A build has the machine's network, to install packages, and the node's mounts and processes.
_DOCKER = """\
#!/bin/sh
set -eu
[ "$1 $2" = "build --tag" ] || {{ echo "this docker only does: build --tag NAME" >&2; exit 2; }}
tag=$3
shift 3
buildah="on-node buildah --root {folder}/images --storage-driver overlay"
policy="--signature-policy {folder}/policy.json"
$buildah build $policy --cni-config-dir {folder}/unused \\
    --layers --isolation chroot --pull=never --tag "$tag" "$@"
$buildah push $policy --quiet "$tag" "docker-archive:{folder}/image.tar:$tag"
on-node ctr --namespace k8s.io images import {folder}/image.tar
rm {folder}/image.tar
"""


@contextmanager
def node() -> Iterator[dict[str, str]]:
    """Gives the environment in which `kubectl` reaches the node, and `docker build` loads it.

    The node has no route to this machine or beyond it. Leaving removes all that it made.
    """
    if os.geteuid() or not shutil.which("apt-get") or not (_CGROUPS / "memory").is_dir():
        raise RuntimeError(
            "a node of its own needs root on Debian 12 with cgroup v1. "
            "CLUSTER=current uses kubectl's current cluster instead"
        )
    root = debian_root("containers", *_DEBIAN_PACKAGES)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evalbus-node-")))
        cgroups = stack.enter_context(_cgroups(folder.name))
        environment = _environment(folder)
        process = stack.enter_context(_in_namespaces(folder, root, cgroups, environment))
        init = int(subprocess.check_output(["pgrep", "--parent", str(process.pid)]))
        stack.callback(_end, init, process)
        _write_commands(folder, init)
        # It runs a command where `kubectl port-forward` listens.
        environment["KUBECTL_NETWORK"] = f"nsenter --target {init} --net"
        environment = {**os.environ, **environment}
        stand_ins.build(folder / "stand-ins", root, environment)
        yield environment


def _environment(folder: Path) -> dict[str, str]:
    kubernetes = [Path(own_tool(program)).parent for program in _PROGRAMS]
    return {
        "PATH": os.pathsep.join(map(str, [folder / "bin", *kubernetes, os.environ["PATH"]])),
        "KUBECONFIG": str(folder / "kubeconfig"),
        "KUBECACHEDIR": str(folder / "kubectl-cache"),
    }


def _in_namespaces(
    folder: Path, root: Path, cgroups: list[Path], environment: dict[str, str]
) -> Process:
    join = "".join(f"echo $$ > {shlex.quote(str(group))}/cgroup.procs; " for group in cgroups)
    command = ["sh", "-ec", f'{join}exec "$@"', "sh"]
    command += ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
    command += ["--fork", "--kill-child", "--mount-proc", str(root / "usr/bin/catatonit"), "--"]
    command += [sys.executable, "-m", "devstack.kubernetes.boot", str(folder), str(root)]
    return Process(command, folder / "node.log", (folder / "ready").exists, environment)


def _end(init: int, unshare: Process) -> None:
    """The kernel ends every process of the node, and so its mounts, before `unshare` returns."""
    os.kill(init, signal.SIGKILL)
    unshare.wait()


def _write_commands(folder: Path, init: int) -> None:
    enter = f'nsenter --target {init} --mount --pid --wdns="$PWD"'
    commands = {
        "kubectl": f'#!/bin/sh\nexec nsenter --target {init} --net {own_tool("kubectl")} "$@"\n',
        "docker": _DOCKER.format(folder=folder),
        "on-node": f'#!/bin/sh\nexec {enter} "$@"\n',
    }
    (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (folder / "bin").mkdir()
    for name, text in commands.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)


@contextmanager
def _cgroups(name: str) -> Iterator[list[Path]]:
    """One below the caller's own in each hierarchy, so the caller's limits bind the pods too."""
    with ExitStack() as stack:
        groups = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            hierarchy = _CGROUPS / (controllers.removeprefix("name=") or "unified")
            group = hierarchy / own.lstrip("/") / name
            group.mkdir()
            stack.callback(_remove_cgroup, group)
            if controllers == "cpuset":  # it starts with no CPU and no memory
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (group / setting).write_text((group.parent / setting).read_text())
            groups.append(group)
        yield groups


def _remove_cgroup(group: Path) -> None:
    for folder, _, _ in os.walk(group, topdown=False):
        while Path(folder, "cgroup.procs").read_text():
            time.sleep(0.1)
        Path(folder).rmdir()
