"""Runs a released evalbus from its commit, on this environment's packages."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from devstack import releases


@dataclass(frozen=True)
class Release:
    """`environment` puts its code ahead of the installed code. With none, it is the present."""

    environment: dict

    @classmethod
    def unpack(cls, commit, folder):
        release = cls(releases.unpack(commit, folder))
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
