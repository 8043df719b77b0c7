"""Runs a released evalbus from its commit, on this environment's packages."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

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

    @contextmanager
    def client_for(self, server, token=None):
        """Its own SDK, in a process of its own, since today's need not talk to its server."""
        command = [sys.executable, Path(__file__).with_name("serve_sdk.py")]
        environment = os.environ | self.environment
        with subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True) as sdk:
            yield _Remote(sdk, [server.url, token or server.admin_token], [])


class _Remote:
    """A part of an SDK in another process. What its calls return has attributes and no methods."""

    def __init__(self, sdk, address, path):
        self._sdk, self._address, self._path = sdk, address, path

    def __getattr__(self, name):
        return _Remote(self._sdk, self._address, [*self._path, name])

    def __call__(self, *arguments, **keywords):
        path = [*self._path, [arguments, keywords]]
        print(json.dumps([*self._address, path], default=str), file=self._sdk.stdin, flush=True)
        line = self._sdk.stdout.readline()
        assert line, f"{path} failed: see the captured stderr"
        reply = vars(json.loads(line, object_hook=lambda keys: SimpleNamespace(**keys)))
        if "items" in reply:
            return iter(reply["items"])
        return reply.get("value", _Remote(self._sdk, self._address, path))


PRESENT = Release({})
