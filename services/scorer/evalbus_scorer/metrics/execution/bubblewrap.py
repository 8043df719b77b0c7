"""The local sandbox: namespaces by bubblewrap, and a seccomp filter for what they leave open."""

import errno
import os
import platform
import re
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from evalbus_scorer.metrics.execution import supervisor
from evalbus_scorer.metrics.execution.contention import seconds_waited_for_a_core
from evalbus_scorer.metrics.execution.environments import (
    Environment,
    environment_at,
    own_environment,
)
from evalbus_scorer.metrics.execution.harness import LEAST_LIBRARIES_MB
from evalbus_scorer.metrics.execution.jobs import (
    MOST_OUTPUT_READ,
    Job,
    Outcome,
    SandboxError,
    unknown_python,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.platform.process.threads import ended_by

_SYSTEM = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/share/zoneinfo")
_HOME = "/sandbox"  # for libraries' settings and caches
_SCRATCH_MB = {"/tmp": 64, "/dev/shm": 64, _HOME: 16}
_VARIABLES = {"HOME": _HOME, "USER": "nobody", "PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "1"}
_NO_NAMESPACE = re.compile("namespace|uid map|RTM_NEWADDR")
_LEAST_EXTENSION_SECONDS = 0.1
_MOST_SLOWDOWN = 20


class _SystemCalls(NamedTuple):
    """Their numbers on one architecture.

    `forks` are fork and vfork. `forbidden` are io_uring_setup and unshare; and memfd_create, shmget
    and msgget, whose memory no limit counts. `shared` reach what no namespace divides: add_key,
    request_key and keyctl; and bpf, perf_event_open and userfaultfd.
    """

    architecture: int
    clone: int
    socket: int
    forks: tuple[int, ...]
    forbidden: tuple[int, ...]
    shared: tuple[int, ...]


_SYSTEM_CALLS = {
    "x86_64": _SystemCalls(
        0xC000003E,
        56,
        41,
        forks=(57, 58),
        forbidden=(425, 272, 319, 29, 68),
        shared=(248, 249, 250, 321, 298, 323),
    ),
    "aarch64": _SystemCalls(
        0xC00000B7,
        220,
        198,
        forks=(),
        forbidden=(425, 97, 279, 194, 186),
        shared=(217, 218, 219, 280, 241, 282),
    ),
}
_CLONE3, _X32_CALLS = 435, 0x40000000
_CLONE_VM, _CLONE_VFORK, _CLONE_THREAD = 0x100, 0x4000, 0x10000
_CLONE_UNTRACED, _CLONE_NEWUSER = 0x800000, 0x10000000
# Classic BPF: its instructions, where they find a call's parts, and their verdicts.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


@dataclass(frozen=True)
class Bubblewrap:
    pythons: Mapping[str, str] = field(default_factory=dict)

    def advice(self, cause: str) -> str:
        if "Unknown option" in cause:
            return say("metric.upgrade_bubblewrap")
        if _NO_NAMESPACE.search(cause):
            return say("metric.allow_namespaces")
        if cause.startswith(("ptrace", "/proc")):
            return say("metric.allow_tracing")
        return say("metric.install_bubblewrap")

    def run(self, job: Job) -> Outcome:
        # The output goes to files, whose size the harness caps, so that none is held in memory.
        with TemporaryFile() as rules, TemporaryFile() as output, TemporaryFile() as errors:
            command = _command(self._environment(job), seccomp=rules.fileno())
            if job.processes:
                limits = map(str, (job.processes, job.cpu_seconds, job.memory_mb))
                command = [sys.executable, "-I", "-S", supervisor.__file__, *limits, *command]
            os.pwrite(rules.fileno(), _seccomp_filter(job.processes > 0), 0)
            with subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                env={},
                pass_fds=[rules.fileno()],
            ) as process:
                status = _status_of(process, job)
            if job.processes and status == supervisor.HAS_FAILED:
                raise SandboxError(_start_of(errors).strip()[-300:])
            return job.outcome(_start_of(output), _start_of(errors), status)

    def passes(self, job: Job) -> bool:
        return self.run(job).passed

    def require_python(self, job: Job) -> None:
        if job.python is not None and job.python not in self.pythons:
            raise unknown_python(job.python, self.pythons)

    def _environment(self, job: Job) -> Environment:
        self.require_python(job)
        return own_environment() if job.python is None else environment_at(self.pythons[job.python])


def memory_mb_of(job: Job) -> int:
    """What to set aside for it: its own limit, its scratch folders and its libraries."""
    return job.memory_mb + sum(_SCRATCH_MB.values()) + LEAST_LIBRARIES_MB


def _status_of(process: "subprocess.Popen[bytes]", job: Job) -> int | None:
    """None if its time ran out."""
    try:
        with ended_by(process.kill):
            with suppress(subprocess.TimeoutExpired):
                process.communicate(job.script().encode(), timeout=job.wall_seconds)
            if not _ends_in_time_owed(process, job):
                return None
    finally:
        process.kill()
    if process.returncode < 0:  # No program can signal the sandbox, so this was not its doing.
        raise SandboxError(say("metric.sandbox_killed", signal=-process.returncode))
    return process.returncode


def _ends_in_time_owed(process: "subprocess.Popen[bytes]", job: Job) -> bool:
    """Gives back the time that it waited for a core, so that load makes no program wrong."""
    given = 0.0
    while process.poll() is None:
        owed = seconds_waited_for_a_core(process.pid) - given
        if owed < _LEAST_EXTENSION_SECONDS:
            return process.poll() is not None
        if given > _MOST_SLOWDOWN * job.wall_seconds:
            raise SandboxError(say("metric.sandbox_overloaded"))
        with suppress(subprocess.TimeoutExpired):
            process.wait(owed)
        given += owed
    return True


def _command(environment: Environment, seccomp: int) -> list[str]:
    """The program sees the environment, the system's libraries and empty scratch folders."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise SandboxError(say("metric.no_bwrap"))
    command = [bwrap, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]
    command += ["--uid", "65534", "--gid", "65534", "--cap-drop", "ALL", "--hostname", "sandbox"]
    command += ["--seccomp", str(seccomp), "--dev", "/dev", "--chdir", "/tmp"]
    for folder, size in _SCRATCH_MB.items():
        command += ["--size", str(size * 2**20), "--tmpfs", folder]
    shown = {Path(path): Path(path) for path in _SYSTEM} | environment.shown
    for path, source in shown.items():
        command += ["--ro-bind-try", str(source), str(path)]
    for path, target in environment.links.items():
        if not any(map(path.is_relative_to, shown)):
            command += ["--symlink", str(target), str(path)]
    for path in dict.fromkeys(environment.hidden):
        if any(map(path.is_relative_to, shown)):
            command += ["--tmpfs", str(path), "--remount-ro", str(path)]
    command += ["--remount-ro", "/dev", "--remount-ro", "/"]
    for name, value in (_VARIABLES | environment.variables).items():
        command += ["--setenv", name, value]
    return [*command, *environment.command, "-B", "-X", "utf8", "-"]


def _seccomp_filter(is_supervised: bool) -> bytes:
    """With no supervisor it allows only threads, so the limits of one process cap the whole.

    With one, it allows the processes that it can trace, and local sockets between them.
    """
    calls = _SYSTEM_CALLS.get(platform.machine())
    if calls is None:
        raise SandboxError(say("metric.needs_linux", machines=list(_SYSTEM_CALLS)))
    refuse = (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM)
    allow = (_RETURN, 0, 0, _ALLOW)
    # A jump says how many instructions to skip if its test holds, and how many if not.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, calls.architecture), refuse]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    unsupervised = () if is_supervised else (*calls.forks, calls.socket)
    for number in (*calls.forbidden, *calls.shared, *unsupervised):
        program += [(_IF_EQUAL, 0, 1, number), refuse]
    # clone3's flags cannot be read here. Told that there is no such call, libc uses clone.
    program += [(_IF_EQUAL, 0, 1, _CLONE3), (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)]
    program += [(_IF_EQUAL, 0, 4, calls.socket), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    program += [(_IF_EQUAL, 1, 0, socket.AF_UNIX), refuse, allow]
    program += [(_IF_EQUAL, 1, 0, calls.clone), allow, (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    if is_supervised:
        program += [(_IF_ANY_BIT, 0, 1, _CLONE_UNTRACED | _CLONE_NEWUSER), refuse]
        # The supervisor takes it that a child of vfork has no memory of its own.
        program += [(_IF_ANY_BIT, 2, 0, _CLONE_VM), (_IF_ANY_BIT, 0, 1, _CLONE_VFORK), refuse]
    else:
        program += [(_IF_ANY_BIT, 1, 0, _CLONE_THREAD), refuse]
    program.append(allow)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _start_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), MOST_OUTPUT_READ, 0).decode(errors="replace")
