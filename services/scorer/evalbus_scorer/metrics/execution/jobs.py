"""A program to run, the script that runs it in any sandbox, and how its outcome is read."""

import json
import secrets
import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from typing import Literal, Protocol

from evalbus_scorer.metrics.execution.harness import package_of
from evalbus_shared.domain.base import Message
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.domain.messages import say

MOST_OUTPUT_READ = 16_384

Option = Literal["python", "processes", "memory_mb"]

# These come from a kernel that is short of memory, or from whoever stops the machine.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM)
_WAITING_FACTOR = 3
_START_SECONDS = 2
_LOAD_SECONDS = 60  # An installation may have no compiled files, and the sandbox can save none.


class Raised(Message):
    """What ended a program. The program could write this itself, so it only ever explains.

    The lines are the innermost of the traceback. `test` is a place among the job's tests. The
    sandbox has no part of the `missing_module`, and no `missing_program`. `broken_library` says why
    one that it has, and that the job imports, does not load.
    """

    exception: str
    message: str = ""
    program_line: int | None = None
    test: int | None = None
    test_line: int | None = None
    left_side: str | None = None
    missing_module: str | None = None
    missing_program: str | None = None
    broken_library: str | None = None
    exceeded: Literal["processes", "memory", "time"] | None = None


class Outcome(Message):
    passed: bool = False
    timed_out: bool = False
    raised: Raised | None = None


class SandboxError(Exception):
    """The program was not run, which says nothing about the answer."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail


class SandboxAwayError(UnavailableError):
    """Nothing answers at the sandbox's address. The work must wait, and is no error."""


class UnsupportedError(SandboxError):
    """The sandbox can run no job with this value of the `option`."""

    def __init__(self, detail: str, option: Option) -> None:
        super().__init__(detail)
        self.option = option


@dataclass(frozen=True)
class Job:
    """The `preludes`, which may fail, the `program` and the `tests` run in one module.

    Only the end of the tests writes `proof`, so no exit status can stand in for passing. Without
    the `modules` that the tests import, nothing is run. `imports` are the program's own.
    `test_cases` name the tests' unittest classes, and `python` one of the operator's environments.
    The program may have that many `processes` at once besides its own.
    """

    program: str
    preludes: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    cpu_seconds: int = 2
    memory_mb: int = 256
    imports: list[str] = field(default_factory=list)
    test_cases: list[str] = field(default_factory=list)
    python: str | None = None
    processes: int = 0
    proof: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def libraries(self) -> list[str]:
        """What it imports from outside the standard library. A `__main__` is a program."""
        names = dict.fromkeys((*self.modules, *self.imports))
        outside = (name for name in names if package_of(name) not in sys.stdlib_module_names)
        return [name for name in outside if "__main__" not in name]

    @property
    def wall_seconds(self) -> float:
        """For a program that sleeps. The limit that counts is on CPU, so load changes nothing."""
        start = _LOAD_SECONDS if self.libraries else _START_SECONDS
        return _WAITING_FACTOR * self.cpu_seconds + start

    def script(self) -> str:
        harness = files(__package__).joinpath("harness.py").read_text()
        arguments = asdict(self) | {"libraries": self.libraries}
        del arguments["imports"], arguments["python"]
        return f"{harness}\nrun(**{arguments!a})\n"

    def outcome(self, output: str, errors: str, status: int | None) -> Outcome:
        """`status` is None if the sandbox stopped it."""
        if not output.startswith("started"):
            raise SandboxError(errors.strip()[-300:] or say("metric.python_did_not_start"))
        lines = output[:MOST_OUTPUT_READ].splitlines()
        if self.proof in lines:
            return Outcome(passed=True)
        if status is None:
            return Outcome(timed_out=True)
        # A shell, and bubblewrap, report a signal as 128 and its number.
        ending_signal = -status if status < 0 else status - 128
        raised = _raised(lines[-1])
        if ending_signal == signal.SIGXCPU or (raised and raised.exceeded == "time"):
            return Outcome(timed_out=True)
        if ending_signal in _FROM_OUTSIDE:
            raise SandboxError(say("metric.sandbox_killed", signal=ending_signal))
        return Outcome(raised=raised)


def _raised(line: str) -> Raised | None:
    try:
        return Raised.model_validate(json.loads(line))  # pydantic's parser refuses lone surrogates
    except (ValueError, RecursionError):
        return None


class Sandbox(Protocol):
    """Its methods block. They may raise `SandboxError`, and `SandboxAwayError`."""

    def advice(self, cause: str) -> str:
        """What an operator should do when it cannot start."""

    def run(self, job: Job) -> Outcome: ...

    def passes(self, job: Job) -> bool:
        """For a trial that someone waits for. A sandbox that is busy with others is believed."""


def unknown_python(python: str, pythons: Mapping[str, str]) -> UnsupportedError:
    name = python[:100]
    if pythons:
        problem = say("metric.unknown_python", name=name, known=sorted(pythons))
    else:
        problem = say("metric.no_pythons", name=name)
    return UnsupportedError(problem, "python")
