"""Images made from packages, under the names of those that a cluster would pull."""

import shutil
import ssl
import subprocess
from collections.abc import Mapping
from pathlib import Path

from devstack.tools import TOOLS, own_tool

PAUSE_IMAGE = "pause:local"
_TARGETS = {
    "python": "python:3.11-slim-bookworm",
    "pause": PAUSE_IMAGE,
    "nats": "nats:2.12-alpine",
    "mongo": "mongo:8.0",
}
_HERE = Path(__file__).parent


def build(context: Path, root: Path, environment: Mapping[str, str]) -> None:
    context.mkdir()
    # A build trusts the authorities that this machine does.
    shutil.copy(ssl.get_default_verify_paths().cafile, context / "authorities.pem")
    programs = [root / "usr/bin/catatonit", Path(own_tool("nats-server")), _HERE / "start_mongo.py"]
    for file in [_debian_with_python(environment), _HERE / "Dockerfile", *programs]:
        shutil.copy(file, context)
    shutil.copytree(Path(own_tool("mongod")).parents[1], context / "mongodb", symlinks=True)
    for target, tag in _TARGETS.items():
        command = ["docker", "build", "--tag", tag, "--target", target, "."]
        subprocess.run(command, cwd=context, env=environment, check=True)


def _debian_with_python(environment: Mapping[str, str]) -> Path:
    archive = TOOLS / "debian.tar"
    if not archive.exists():
        partial = TOOLS / "debian.partial.tar"
        command = ["on-node", "mmdebstrap", "--mode=root", "--variant=apt"]
        command += ["--include=python3-venv,python3-pip,python-is-python3,ca-certificates"]
        command += ['--aptopt=Acquire::Check-Valid-Until "false"']  # a mirror may lag
        subprocess.run([*command, "bookworm", partial], env=environment, check=True)
        partial.rename(archive)
    return archive
