"""Finds a program on PATH, or installs it into the ignored `.tools` folder."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
# It has no window frame, whose own pages cost the whole browser a second for each new window.
HEADLESS_CHROMIUM = "chromium-headless-shell"

_CONDA_PACKAGES = {
    "bwrap": "bubblewrap",
    "coredns": "coredns",
    "docker-compose": "docker-compose",
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-proxy": "kubernetes-node",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "kubelet": "kubernetes-node",
    "kustomize": "kustomize",
    "llama-server": "llama.cpp * cpu*",
    "mc": "minio-client",
    "minio": "minio-server",
    "mongod": "mongodb 8.0.*",
    "mongodump": "mongo-tools",
    "mongorestore": "mongo-tools",
    "nats-server": "nats-server",
    "weed": "seaweedfs",
}
_DEBIAN_PACKAGES = {"nats-server": "nats-server", "promtool": "prometheus"}


def tool(name: str) -> str:
    """The path of a program, which is installed first if it is missing."""
    return shutil.which(name) or own_tool(name)


def own_tool(name: str) -> str:
    """The path of a program in `.tools`, whether or not the machine has one too."""
    from_debian = name in _DEBIAN_PACKAGES and shutil.which("apt-get")
    package = (_DEBIAN_PACKAGES if from_debian else _CONDA_PACKAGES).get(name)
    if package is None:
        raise RuntimeError(f"{name} cannot be installed on this system; put it on PATH")
    prefix = TOOLS / package.split()[0]
    with installing():
        if not (prefix / "installed").exists():
            print(f"Installing {package} into {prefix}", file=sys.stderr)
            if from_debian:
                _unpack_from_debian(prefix, "download", package)
            else:
                subprocess.run([sys.executable, "-P", __file__, package, prefix], check=True)
            (prefix / "installed").touch()
    [program] = prefix.glob(f"**/*bin/{name}")
    return str(program)


def debian_root(name: str, *packages: str) -> Path:
    """A folder with the files of these packages, and of what they need that the machine lacks.

    They are unpacked and not installed, since installing one may start its service.
    """
    prefix = TOOLS / name
    with installing():
        if not (prefix / "installed").exists():
            print(f"Unpacking {', '.join(packages)} into {prefix}", file=sys.stderr)
            options = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
            _unpack_from_debian(prefix, "install", *options, *packages)
            for folder in ("bin", "sbin", "lib"):  # on Debian these are links into /usr
                if (prefix / folder).exists():
                    shutil.copytree(
                        prefix / folder, prefix / "usr" / folder, symlinks=True, dirs_exist_ok=True
                    )
            (prefix / "installed").touch()
    return prefix


def install_chromium() -> None:
    """With Chinese fonts. A browser needs the system's libraries, so it goes into the system."""
    if shutil.which(HEADLESS_CHROMIUM):
        return
    is_root, has_browser = os.geteuid() == 0, shutil.which("chromium")
    if has_browser and not is_root:  # Quicker tests are not worth asking for a password.
        return
    if shutil.which("apt-get"):
        apt = ["apt-get", "-qq"] if is_root else ["sudo", "apt-get", "-qq"]
        subprocess.run([*apt, "update"], check=False)
        packages = [HEADLESS_CHROMIUM, "fonts-noto-cjk"]
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", *packages], check=False)
    if not (has_browser or shutil.which(HEADLESS_CHROMIUM)):
        sys.exit("The console's tests need Chromium: put it on PATH as `chromium`.")


@contextmanager
def installing() -> Iterator[None]:
    """Test processes that run side by side install one at a time."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


async def _install_from_conda_forge(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


def _unpack_from_debian(prefix: Path, *download: str) -> None:
    """With package lists of its own, so that it needs no root and changes nothing outside."""
    lists = prefix / "lists"
    for folder in ("partial", "archives/partial"):
        (lists / folder).mkdir(parents=True, exist_ok=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={lists}", "-o", f"Dir::Cache={lists}"]
    apt += ["-o", "APT::Sandbox::User=root"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, *download], check=True, cwd=lists)
    for archive in lists.rglob("*.deb"):
        subprocess.run(["dpkg", "-x", archive, prefix], check=True)
    shutil.rmtree(lists)


if __name__ == "__main__":
    asyncio.run(_install_from_conda_forge(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)  # rattler's threads may still be at work, and would abort Python as it shuts down.
