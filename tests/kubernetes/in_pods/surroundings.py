"""Prints what a container was given: its settings, its token, and its capabilities."""

import json
import os
from pathlib import Path

if __name__ == "__main__":
    status = dict(
        line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines()
    )
    found = {
        "variables": sorted(os.environ),
        "token": Path("/var/run/secrets/kubernetes.io").exists(),
        "capabilities": int(status["CapBnd"], 16),
        "seccomp": status["Seccomp"] != "0",
        "user": os.getuid(),
    }
    print(json.dumps(found))
