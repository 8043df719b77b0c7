"""What runs inside the sandbox. It is sent as text, so it needs only the standard library."""

import os
import random
import resource
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from types import ModuleType

MOST_FILE_BYTES = 16 * 2**20
MOST_OPEN_FILES = 64


def run(
    program: str,
    preludes: "list[str]",
    tests: "list[str]",
    modules: "list[str]",
    cpu_seconds: int,
    memory_mb: int,
    proof: str,
) -> None:
    # Its name is not __main__, so the examples that an answer adds under that test do not run.
    solution = sys.modules["solution"] = ModuleType("solution")
    for name in modules:
        if name not in sys.modules and find_spec(name) is None:
            sys.exit(f"the tests import {name}, which the sandbox's Python does not have")
    limit(cpu_seconds, memory_mb)
    result = os.dup(1)
    os.write(result, b"started\n")
    with tempfile.TemporaryFile() as printed:
        for stream in (1, 2):
            os.dup2(printed.fileno(), stream)
    random.seed(0)
    try:
        for prelude in preludes:
            with suppress(Exception):
                exec(prelude, vars(solution))
        for part in (without_a_broken_end(program), *tests):
            exec(part, vars(solution))
        os.write(result, proof.encode())
    finally:
        os._exit(0)  # A thread that it left running must not hold up the result.


def limit(cpu_seconds: int, memory_mb: int) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
    for kind, most in (
        (resource.RLIMIT_AS, memory_mb * 2**20),
        (resource.RLIMIT_FSIZE, MOST_FILE_BYTES),
        (resource.RLIMIT_NOFILE, MOST_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (most, most))


def without_a_broken_end(program: str) -> str:
    """Prose may follow the code, or more code that `max_tokens` cut short."""
    lines = program.split("\n")
    starts = [number for number, line in enumerate(lines) if line[:1].strip()]
    for end in [len(lines), *reversed(starts[1:])]:
        with suppress(SyntaxError):
            compile(kept := "\n".join(lines[:end]), "solution", "exec")
            return kept
    return program
