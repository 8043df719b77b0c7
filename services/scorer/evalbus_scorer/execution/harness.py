"""What runs inside the sandbox. It is sent as text, so it needs only the standard library."""

import os
import random
import resource
import sys
import tempfile
from types import ModuleType

MOST_FILE_BYTES = 16 * 2**20
MOST_OPEN_FILES = 64


def run(prelude: str, parts: "list[str]", cpu_seconds: int, memory_mb: int, proof: str) -> None:
    result = os.dup(1)
    with tempfile.TemporaryFile() as printed:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
        for kind, most in (
            (resource.RLIMIT_AS, memory_mb * 2**20),
            (resource.RLIMIT_FSIZE, MOST_FILE_BYTES),
            (resource.RLIMIT_NOFILE, MOST_OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            resource.setrlimit(kind, (most, most))
        os.write(result, b"started\n")
        for stream in (1, 2):
            os.dup2(printed.fileno(), stream)
    random.seed(0)
    # Its name is not __main__, so the examples that an answer adds under that test do not run.
    module = sys.modules["solution"] = ModuleType("solution")
    try:
        if is_python(prelude):
            exec(prelude, vars(module))
        for part in parts:
            exec(part, vars(module))
        os.write(result, proof.encode())
    finally:
        os._exit(0)  # A thread that it left running must not hold up the result.


def is_python(source: str) -> bool:
    try:
        compile(source, "prelude", "exec")
    except SyntaxError:
        return False
    return True
