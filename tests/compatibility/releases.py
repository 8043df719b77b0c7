"""Runs a released evalbus from its commit, on this environment's packages."""

import io
import json
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE_1 = "253fdc6"


@dataclass(frozen=True)
class Release:
    """`environment` puts its code ahead of the installed code. With none, it is the present."""

    environment: dict

    @classmethod
    def unpack(cls, commit, folder):
        command = ["git", "archive", commit, "cli", "shared", "services"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"these tests need commit {commit}: git fetch --unshallow"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        roots = [folder / "cli", folder / "shared", *(folder / "services").iterdir()]
        release = cls({"PYTHONPATH": os.pathsep.join(map(str, roots))})
        assert release.python("-c", "import evalbus; print(evalbus.__file__)").startswith(
            str(folder)
        )
        return release

    def python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ask(self, script, *arguments):
        """The JSON that one of this folder's scripts prints."""
        return json.loads(self.python(Path(__file__).with_name(script), *arguments))


PRESENT = Release({})
